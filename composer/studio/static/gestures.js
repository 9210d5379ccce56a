// What a drag does: bring a component in, move nodes, draw a connection, pan, or select an area.

import { add, connect, connecting, shifted } from "./commands.js";
import { move } from "./draft.js";
import { HEAD, WIDTH } from "./geometry.js";
import { call } from "./server.js";
import { boxNamed, choose, isEditable, mistakesOfWire, state, update, wireId } from "./state.js";
import { onCanvas, pan } from "./viewport.js";

const SLACK = 4; // a press that moves less is a click

export function dragFromPalette(press, item) {
  follow(press, {
    moved: ({ clientX, clientY }) => update({ gesture: { item, clientX, clientY } }),
    dropped: (event) => under(event, ".canvas") && add(item, onCanvas(event)),
    clicked: () => add(item),
  });
}

export function dragNodes(press, name) {
  if (press.shiftKey) return choose(state.selected.symmetricDifference(new Set([name])));
  if (!state.selected.has(name)) choose([name]);
  const [before, [x0, y0]] = [state.positions, onCanvas(press)];
  follow(press, {
    moved(event) {
      const [x, y] = onCanvas(event);
      update({ positions: shifted(before, x - x0, y - y0) });
    },
    dropped: () => move(state.positions, before),
    clicked: () => choose([name]),
  });
}

export function dragWire(press, name, side, port) {
  if (!isEditable()) return;
  press.stopPropagation();
  const trials = new Map();
  const endsAt = (event) => {
    const other = otherEnd(event, name, side === "outputs" ? "inputs" : "outputs");
    const ends = other && [`${name}.${port}`, `${other.name}.${other.port}`];
    return { other, ends: side === "inputs" ? ends?.reverse() : ends };
  };
  follow(press, {
    moved(event) {
      const { other, ends } = endsAt(event);
      if (ends && !trials.has(ends.join())) trials.set(ends.join(), trial(...ends));
      update({ gesture: { name, side, port, point: onCanvas(event), other, trial: trials.get(ends?.join()) } });
    },
    dropped(event) {
      const { ends } = endsAt(event);
      if (ends) connect(...ends);
    },
    clicked: () => choose([name]),
  });
}

export function dragBackground(press) {
  let last = press;
  const corner = onCanvas(press);
  follow(press, {
    moved(event) {
      if (press.shiftKey) selectArea(corner, onCanvas(event));
      else pan(event.clientX - last.clientX, event.clientY - last.clientY);
      last = event;
    },
    clicked: () => choose(),
  });
}

function selectArea([x1, y1], [x2, y2]) {
  const area = { left: Math.min(x1, x2), top: Math.min(y1, y2), width: Math.abs(x2 - x1), height: Math.abs(y2 - y1) };
  const touches = ([x, y]) =>
    x + WIDTH > area.left && x < area.left + area.width && y + HEAD > area.top && y < area.top + area.height;
  choose(state.drawing.boxes.map((box) => box.name).filter((name) => touches(state.positions.get(name))));
  update({ gesture: { area } });
}

/** The port under the pointer, or else the first port of the node under it. */
function otherEnd(event, start, side) {
  const node = under(event, ".node");
  const exact = under(event, `.port.${side}`);
  const port = exact ?? node?.querySelector(`.port.${side}`);
  if (!port || !boxNamed(node.dataset.name) || (node.dataset.name === start && !exact)) return null;
  return { name: node.dataset.name, side, port: port.dataset.port };
}

/** Checks the solution as it would be with this connection. The result is filled in when it comes. */
function trial(from, to) {
  const result = {};
  (async () => {
    const { text, drawing } = await call("edit", { text: state.text, changes: [connecting(from, to)] });
    const wire = drawing.wires.find((each) => wireId(each) === `${from} -> ${to}`);
    return mistakesOfWire(wire, await call("check", { text }));
  })()
    .catch((error) => [error])
    .then((mistakes) => {
      result.mistakes = mistakes;
      update();
    });
  return result;
}

const under = (event, selector) => document.elementFromPoint(event.clientX, event.clientY)?.closest(selector);

function follow(press, { moved, dropped, clicked }) {
  if (press.button > 1) return;
  const listening = new AbortController();
  const listen = (type, listener) => addEventListener(type, listener, { signal: listening.signal });
  let dragging = false;
  const end = () => {
    listening.abort();
    update({ gesture: null });
  };
  listen("pointermove", (event) => {
    dragging ||= Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) > SLACK;
    if (dragging) moved(event);
  });
  listen("pointerup", (event) => {
    end();
    (dragging ? dropped : clicked)?.(event);
  });
  listen("pointercancel", end);
  listen("keydown", (event) => event.key === "Escape" && end());
}
