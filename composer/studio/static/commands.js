// What the user can do to the drawing, by pointer, key or form.

import { edit, inTurn, move } from "./draft.js";
import { HEAD, WIDTH, arranged, freePlace, snap } from "./geometry.js";
import { choose, drawNow, isEditable, state, update, wireId } from "./state.js";
import { centre, fit, onCanvas, reveal } from "./viewport.js";

const KIND_SUFFIXES = { broker: "-in", sink: "-out" };
const promised = new Set(); // names of components that are still on their way into the text

export const setting = (path, value) => (value === undefined ? { do: "unset", path } : { do: "set", path, value });
export const connecting = (from, to) => ({ do: "connect", keys: { from, to } });
export const wireWith = (id) => state.drawing.wires.find((wire) => wireId(wire) === id);

export function add(item, point) {
  const [x, y] = point ?? onCanvas(centre());
  const corner = [snap(x - WIDTH / 2), snap(y - HEAD / 2)];
  const stem = item.label.replace(/[^A-Za-z0-9_-]+/g, "-").replace(/^[_-]+/, "") || item.kind;
  return create([[stem + (KIND_SUFFIXES[item.kind] ?? ""), { [item.kind]: item.uses }, point ? corner : freePlace(corner)]]);
}

export function duplicate() {
  const chosen = state.drawing.boxes.filter((box) => state.selected.has(box.name));
  return create(chosen.map(({ name, keys }) => [name.replace(/-\d+$/, ""), keys, freePlace(state.positions.get(name))]));
}

export async function connect(from, to) {
  const id = `${from} -> ${to}`;
  if (wireWith(id) || (await edit([connecting(from, to)]))) choose([], id);
}

/** `change` is given the connection as an object, to alter. */
export async function rewire(wire, change) {
  let id;
  const done = await edit(() => {
    const { connection, keys, index, step } = wireWith(wireId(wire));
    const ends = { from: `${connection.source}.${connection.source_port}`, to: `${connection.target}.${connection.target_port}` };
    const stated = structuredClone({ ...keys, ...ends });
    change(stated);
    id = `${stated.from} -> ${stated.to}`;
    return [{ do: "connect", keys: stated, replacing: [index, step] }];
  });
  if (done && state.wire === wireId(wire)) update({ wire: id });
}

export async function rename(old, name) {
  const done = await edit([{ do: "rename", old, new: name }], [[name, state.positions.get(old)]]);
  if (done && !state.selected.size && !state.wire) update({ selected: new Set([name]) });
}

export function remove() {
  if (!isEditable()) return;
  const [components, id] = [[...state.selected], state.wire];
  const wires = () => state.drawing.wires.filter((wire) => wireId(wire) === id).map((wire) => [wire.index, wire.step]);
  edit(() => [{ do: "remove", components, wires: wires() }]);
}

export function shifted(positions, dx, dy) {
  const moved = [...state.selected].map((name) => [name, positions.get(name)]);
  return new Map([...positions, ...moved.map(([name, [x, y]]) => [name, [snap(x + dx), snap(y + dy)]])]);
}

export const layOut = () =>
  inTurn(() => {
    move(arranged());
    fit();
  });

async function create(wanted) {
  if (!isEditable() || !wanted.length) return;
  const names = wanted.map(([stem]) => unusedName(stem));
  const changes = wanted.map(([, keys], index) => setting(["components", names[index]], keys));
  if (await edit(changes, wanted.map(([, , place], index) => [names[index], place]))) {
    choose(names);
    reveal(names[0]);
    drawNow();
    document.querySelector(".node.selected").focus();
  }
  names.forEach((name) => promised.delete(name));
}

function unusedName(stem) {
  const taken = new Set([...promised, ...state.drawing.boxes.map((box) => box.name)].map((it) => it.toLowerCase()));
  let name = stem;
  for (let number = 2; taken.has(name.toLowerCase()); number++) name = `${stem}-${number}`;
  promised.add(name);
  return name;
}
