// The bar at the top, and the banner beneath it.

import { openDeploy } from "./deploy_dialog.js";
import { h } from "./dom.js";
import { inTurn, open, redo, save, undo, validateAloud } from "./draft.js";
import { isBusy, start, stop } from "./running.js";
import { isDirty, state } from "./state.js";
import { button, counted, icon, iconButton, spelled } from "./widgets.js";

export function toolbar() {
  const { mistakes } = state.checked;
  const blocked = { disabled: mistakes.length > 0, title: mistakes.length ? "Mend the problems first" : null };
  const run = (event) => start({ command: "run", fresh: event.shiftKey });
  return h(
    "header.toolbar",
    location.search ? h("a.button.quiet.square", { href: "./", title: "Back", "aria-label": "Back" }, icon("left")) : h("img", { src: "icon.svg", alt: "" }),
    h("h1", spelled(state.drawing.keys.name) || "Composer Studio"),
    h("span.file", state.file),
    isDirty() && h("span.badge", "Unsaved"),
    h(".spring"),
    verdict(),
    iconButton("Undo", "undo", undo, { disabled: !state.past.length }),
    iconButton("Redo", "redo", redo, { disabled: !state.future.length }),
    h(".rule"),
    state.drawing.kind === "solution" && button("Save", "save", save),
    button("Validate", "check", validateAloud),
    button("Deploy", "upload", openDeploy, { ...blocked, disabled: blocked.disabled || isBusy() }),
    isBusy()
      ? button("Stop", "stop", stop, { class: { danger: true } })
      : button("Run", "play", run, { ...blocked, title: blocked.title ?? "Saves, and runs it as local processes. With Shift, it discards stored state.", class: { primary: true } }),
  );
}

function verdict() {
  const { text, mistakes } = state.checked;
  if (state.drawing.readable && !state.drawing.boxes.length) return null;
  const [words, tone] = text !== state.text ? ["Checking", "busy"] : mistakes.length ? [counted(mistakes.length, "problem"), "bad"] : ["Valid", "good"];
  return h("span.verdict", h("span.light", { "data-tone": tone }), words);
}

export function banner() {
  const bar = (...content) => h(".banner", { role: "alert" }, icon("alert"), content);
  if (state.serverGone) return bar("The studio's server has stopped. Copy any unsaved work from the Text tab, and run `compose studio` again.");
  const reload = button("Load it", null, () => inTurn(open));
  return state.changedOnDisk && bar(h("span", `${state.file} has changed on disk, and will not be overwritten. If you load it, Undo brings your version back.`), reload);
}
