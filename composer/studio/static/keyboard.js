// The keys.

import { duplicate, layOut, remove, shifted } from "./commands.js";
import { move, redo, save, undo } from "./draft.js";
import { choose, drawNow, state } from "./state.js";
import { fit, pan, zoomBy } from "./viewport.js";

const CONTROL = navigator.platform.startsWith("Mac") ? "⌘" : "Ctrl";
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const focus = (selector) => () => {
  drawNow(); // a key may come before the frame that shows the last selection
  document.querySelector(selector)?.focus();
};

export const shortcuts = [
  ["/", "Find and add a component"],
  ["Tab", "Next component"],
  ["Enter", "Edit its properties"],
  ["C", "Connect it"],
  ["Arrows", "Move it"],
  ["Delete", "Remove it"],
  [`${CONTROL} D`, "Duplicate it"],
  ["Shift drag", "Select several"],
  ["F", "Fit to window"],
  ["L", "Lay out"],
  [`${CONTROL} Z`, "Undo; with Shift, redo"],
  [`${CONTROL} S`, "Save"],
];

const WITH_CONTROL = {
  z: (event) => (event.shiftKey ? redo() : undo()),
  y: redo,
  d: duplicate,
  a: () => choose(state.drawing.boxes.map((box) => box.name)),
};
const ALONE = {
  delete: remove,
  backspace: remove,
  escape: () => choose(),
  "/": focus(".palette input"),
  c: focus("#connect-to"),
  f: () => fit(),
  l: layOut,
  "+": () => zoomBy(1.25),
  "=": () => zoomBy(1.25),
  "-": () => zoomBy(1 / 1.25),
};

export function onKey(event) {
  const action = !state.dialog && !event.altKey && actionOf(event);
  if (!action) return;
  event.preventDefault();
  action(event);
}

function actionOf({ key = "", ctrlKey, metaKey, shiftKey, target }) {
  const [letter, control] = [key.toLowerCase(), ctrlKey || metaKey];
  if (control && letter === "s") return saveWhatIsTyped;
  if (target.matches("input, textarea, select")) return key === "Escape" && focus(".node.selected, .canvas");
  if (control) return WITH_CONTROL[letter];
  if (key === "Enter") return target.matches(".node") && focus(".properties input");
  if (!ARROWS[key]) return ALONE[letter];
  if (!target.matches("body, .canvas, .node")) return null;
  const [dx, dy] = ARROWS[key].map((step) => step * (shiftKey ? 40 : 8));
  return () => (state.selected.size ? move(shifted(state.positions, dx, dy)) : pan(-5 * dx, -5 * dy));
}

function saveWhatIsTyped({ target }) {
  target.blur();
  target.focus();
  save();
}
