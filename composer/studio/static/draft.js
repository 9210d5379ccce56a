// The text being edited: opening, changing, undoing, checking and saving it.

import { arranged } from "./geometry.js";
import { call } from "./server.js";
import { boxNamed, complain, isDirty, say, state, update } from "./state.js";
import { counted } from "./widgets.js";

const MOST_UNDOS = 200;
let queue = Promise.resolve();
let checking = null;

/** Work on the text happens one piece at a time, each on the result of the last. Resolves to undefined on failure. */
export function inTurn(work) {
  queue = queue.then(work).catch((error) => {
    update({ formsKey: state.formsKey + 1 });
    complain(error);
  });
  return queue;
}

export async function open() {
  const { file, text, revision, drawing, positions } = await call("open");
  if (state.file && text !== state.text) remember();
  update({ file, revision, saved: text, changedOnDisk: false });
  show({ text, drawing, positions: new Map([...state.positions, ...Object.entries(positions)]) });
}

export async function lookAround() {
  const [palette, files] = await Promise.all([call("palette"), call("files")]);
  update({ palette, files });
}

/** `changes` may be a function, for those that depend on how earlier edits turn out. */
export const edit = (changes, placed = []) =>
  inTurn(async () => {
    const listed = typeof changes === "function" ? changes() : changes;
    adopt(await call("edit", { text: state.text, changes: listed }), placed);
    return true;
  });

export const retype = (text) => inTurn(async () => adopt(await call("draw", { text })));

export function adopt({ text, drawing }, placed = []) {
  if (text === state.text) return update();
  remember();
  show({ text, drawing, positions: new Map([...state.positions, ...placed]) });
  keepPositions();
}

export function move(positions, before = state.positions) {
  remember(before);
  update({ positions });
  keepPositions();
}

export const undo = () => inTurn(() => travel(state.past, state.future));
export const redo = () => inTurn(() => travel(state.future, state.past));

/** Resolves once the latest text is checked. Texts that are outdated before their turn are passed over. */
export function check(again = false) {
  if (again) state.checked = { ...state.checked, text: null };
  checking ??= (async () => {
    await null;
    try {
      while (state.checked.text !== state.text) {
        const { text } = state;
        update({ checked: { ...(await call("check", { text }).catch(asMistake)), text } });
      }
    } finally {
      checking = null;
    }
  })();
  update();
  return checking;
}

export async function validate() {
  await inTurn(() => {});
  await check(true);
  const { mistakes } = state.checked;
  if (mistakes.length) update({ dock: "Problems" });
  return !mistakes.length;
}

export async function validateAloud() {
  if (await validate()) say(`${state.file} is valid.`);
  else say(`${state.file} has ${counted(state.checked.mistakes.length, "problem")}.`, "bad");
}

export const save = () =>
  inTurn(async () => {
    if (!isDirty()) return true;
    const { text } = state;
    try {
      update({ revision: await call("save", { text, revision: state.revision }), saved: text });
    } catch (error) {
      update({ changedOnDisk: error.conflict });
      throw error;
    }
    say(`Saved ${state.file}.`);
    return true;
  });

const asMistake = ({ message }) => ({ mistakes: [{ where: state.file, place: "", message }], notices: [], facts: {} });

function remember(positions = state.positions) {
  const past = [...state.past.slice(1 - MOST_UNDOS), { text: state.text, drawing: state.drawing, positions }];
  update({ past, future: [] });
}

function travel(from, to) {
  if (!from.length) return;
  to.push({ text: state.text, drawing: state.drawing, positions: state.positions });
  show(from.pop());
  keepPositions();
}

function show({ text, drawing, positions }) {
  update({ text, drawing });
  update({ positions: arranged(positions), selected: new Set([...state.selected].filter(boxNamed)) });
  check();
}

function keepPositions() {
  const kept = [...state.positions].filter(([name]) => boxNamed(name) || !state.drawing.readable);
  inTurn(() => call("place", { positions: Object.fromEntries(kept) }));
}
