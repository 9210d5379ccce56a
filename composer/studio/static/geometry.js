// Where nodes, ports and wires lie on the canvas. The sizes match those in canvas.css.

import { memo } from "./dom.js";
import { factsOf, state } from "./state.js";

export const WIDTH = 176;
export const HEAD = 52;
const PORT_ROW = 22;
const COLUMN = 280;
const GAP = 36;
const GRID = 4;

export const snap = (length) => Math.round(length / GRID) * GRID;

/** By name, each node's named ports and height. The default port sits on its head. */
export const shapes = () => memo(state.drawing, [state.checked], measured);

function measured() {
  const { boxes, wires } = state.drawing;
  const found = new Map();
  for (const box of boxes) {
    const outputs = [...box.outputs, ...(factsOf(box.name)?.ports ?? [])];
    found.set(box.name, { inputs: new Set(box.inputs), outputs: new Set(outputs) });
  }
  for (const { connection } of wires) {
    found.get(connection.source).outputs.add(connection.source_port);
    found.get(connection.target).inputs.add(connection.target_port);
    found.get(connection.target).fed = true;
  }
  for (const shape of found.values()) {
    shape.inputs = [...shape.inputs].filter((port) => port !== "A");
    shape.outputs = [...shape.outputs].filter((port) => port !== "A");
    const rows = Math.max(shape.inputs.length, shape.outputs.length);
    shape.height = HEAD + rows * PORT_ROW + (rows && 6);
  }
  return found;
}

export const portHeight = (ports, port) => (port === "A" ? HEAD / 2 : HEAD + 3 + (ports.indexOf(port) + 0.5) * PORT_ROW);

export function portPoint(shape, name, side, port) {
  const [x, y] = state.positions.get(name);
  return [side === "outputs" ? x + WIDTH : x, y + portHeight(shape[side], port)];
}

/** Each node's place, as left, top, right and bottom. */
export const outlines = (sizes = shapes()) =>
  new Map([...sizes].map(([name, { height }]) => [name, state.positions.get(name), height]).map(([name, [x, y], height]) => [name, [x, y, x + WIDTH, y + height]]));

/** With a place for each node that has none: that of the automatic layout, or the first free one beneath it. */
export function arranged(known = new Map()) {
  const { boxes } = state.drawing;
  const [positions, sizes] = [new Map(known), shapes()];
  const tops = [0];
  for (let row = 0; boxes.some((box) => box.row > row); row++) {
    const heights = boxes.filter((box) => box.row === row).map((box) => sizes.get(box.name).height);
    tops.push(snap(tops[row] + Math.max(HEAD, ...heights) + GAP));
  }
  for (const box of boxes.filter((each) => !positions.has(each.name))) {
    positions.set(box.name, freePlace([box.column * COLUMN, tops[box.row]], positions));
  }
  return positions;
}

export function freePlace([x, y], positions = state.positions) {
  const taken = state.drawing.boxes.map((box) => positions.get(box.name)).filter(Boolean);
  const covers = ([left, top]) => Math.abs(left - x) < WIDTH + 8 && Math.abs(top - y) < HEAD + GAP - GRID;
  while (taken.some(covers)) y += 2 * GRID;
  return [snap(x), snap(y)];
}
