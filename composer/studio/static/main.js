// Puts the page together, and opens the file.

import { canvas } from "./canvas.js";
import { dock } from "./dock.js";
import { h, memo, render } from "./dom.js";
import { check, lookAround, open } from "./draft.js";
import { onKey } from "./keyboard.js";
import { carried, palette } from "./palette.js";
import { properties } from "./properties.js";
import { follow } from "./running.js";
import { drawNow, drawWith, isDirty, isEditable, state } from "./state.js";
import { banner, toolbar } from "./toolbar.js";
import { fit } from "./viewport.js";
import { complaint, icon } from "./widgets.js";

const READABLE_ZOOM = 0.45;
const root = document.getElementById("studio");

function draw() {
  const { toast } = state;
  document.title = `${isDirty() ? "• " : ""}${state.file} · Composer Studio`;
  render(root, [
    toolbar(),
    banner(),
    h(".panels", isEditable() && memo(state.palette, [state.search], palette), h("main", canvas(), dock()), properties()),
    carried(),
    state.dialog?.(),
    toast && h(".toast", { role: "status", "data-tone": toast.tone }, icon(toast.tone === "good" ? "check" : "alert"), toast.text),
    memo(state.files, [], () => h("datalist", { id: "files" }, state.files.map((path) => h("option", { value: path })))),
  ]);
}

async function begin() {
  await Promise.all([open(), lookAround()]);
  drawWith(draw);
  drawNow();
  fit(READABLE_ZOOM);
  addEventListener("keydown", onKey);
  addEventListener("click", drawNow); // or what is typed next could go to the form of the last selection
  addEventListener("beforeunload", (event) => state.text !== state.saved && event.preventDefault());
  // Bricks and data are edited in other windows.
  addEventListener("focus", () => lookAround().then(() => check(true), () => {}));
  follow();
}

begin().catch((error) => render(root, [h(".empty", complaint(error.message))]));
