// All that the page knows. Views read it, and `update` has them drawn again.

export const state = {
  file: "",
  text: "",
  saved: "", // the text on disk
  revision: "",
  changedOnDisk: false,
  drawing: { kind: "solution", readable: true, keys: {}, boxes: [], wires: [] },
  positions: new Map(),
  past: [],
  future: [],
  formsKey: 0, // a new one makes the forms drop what was typed
  checked: { text: null, mistakes: [], notices: [], facts: {} },
  palette: null,
  files: [],
  search: "",
  selected: new Set(),
  wire: null, // the id of the selected one
  view: { x: 0, y: 0, zoom: 1 },
  gesture: null,
  job: null,
  log: [],
  run: null,
  runText: null, // the text that the run is of
  letters: null,
  history: null,
  dock: null,
  dialog: null,
  toast: null,
  serverGone: false,
};

let draw = () => {};
let frame = 0;

export function drawWith(drawing) {
  draw = drawing;
}

export function update(changes) {
  Object.assign(state, changes);
  frame ||= requestAnimationFrame(drawNow);
}

export function drawNow() {
  cancelAnimationFrame(frame);
  frame = 0;
  draw();
}

export function say(text, tone = "good") {
  const toast = { text, tone };
  update({ toast });
  setTimeout(() => state.toast === toast && update({ toast: null }), tone === "good" ? 2500 : 8000);
}

export const complain = (error) => say(error.message, "bad");
export const choose = (names = [], wire = null) => update({ selected: new Set(names), wire, formsKey: state.formsKey + 1 });

export const own = (object, key) => (object && Object.hasOwn(object, key) ? object[key] : undefined);
export const isEditable = () => state.drawing.kind === "solution" && state.drawing.readable;
export const isBook = () => ["book", "channel"].includes(state.drawing.kind);
export const isDirty = () => state.text !== state.saved || !state.revision;
export const boxNamed = (name) => state.drawing.boxes.find((box) => box.name === name);
/** The solution's `together`, as far as it names components. */
export const groups = () => statedGroups().map((group) => namesIn(group).filter(boxNamed)).filter((names) => names.length > 1);
export const statedGroups = () => (Array.isArray(state.drawing.keys.together) ? state.drawing.keys.together : []);
export const namesIn = (group) => [group?.components ?? group].flat();
export const factsOf = (name) => own(state.checked.facts, name);
export const itemOf = (box) => state.palette.items.find((item) => item.kind === box.kind && item.uses === box.uses);
export const wireId = ({ connection: it }) => `${it.source}.${it.source_port} -> ${it.target}.${it.target_port}`;

export const mistakesOfWire = (wire, checked = state.checked) =>
  checked.mistakes.filter((it) => wire.place && it.place === wire.place);

export const mistakesOfBox = (box, checked = state.checked) =>
  checked.mistakes.filter((it) => it.component === box.name || (box.kind === "application" && it.place === box.name));
