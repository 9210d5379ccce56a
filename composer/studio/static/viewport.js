// Pan and zoom.

import { WIDTH, shapes } from "./geometry.js";
import { state, update } from "./state.js";

const [LEAST, MOST] = [0.1, 2];
const MARGIN = 44;

export const frame = () => document.querySelector(".canvas").getBoundingClientRect();

export function onCanvas({ clientX, clientY }) {
  const [{ left, top }, { x, y, zoom }] = [frame(), state.view];
  return [(clientX - left - x) / zoom, (clientY - top - y) / zoom];
}

export function centre() {
  const { left, top, width, height } = frame();
  return { clientX: left + width / 2, clientY: top + height / 2 };
}

export const pan = (dx, dy) => update({ view: { ...state.view, x: state.view.x + dx, y: state.view.y + dy } });

export function zoomBy(factor, around = centre()) {
  const [[x, y], { view }] = [onCanvas(around), state];
  const zoom = Math.min(MOST, Math.max(LEAST, view.zoom * factor));
  update({ view: { zoom, x: view.x + x * (view.zoom - zoom), y: view.y + y * (view.zoom - zoom) } });
}

export function onWheel(event) {
  event.preventDefault();
  if (event.ctrlKey || event.metaKey) zoomBy(Math.exp(-Math.max(-30, Math.min(30, event.deltaY)) / 150), event);
  else pan(-event.deltaX, -event.deltaY);
}

/** What is too wide for the least zoom is shown from its start. */
export function fit(least = LEAST) {
  const corners = [...shapes()].map(([name, shape]) => [...state.positions.get(name), shape.height]);
  if (!corners.length) return;
  const [left, top] = [0, 1].map((axis) => Math.min(...corners.map((corner) => corner[axis])));
  const wide = Math.max(...corners.map(([x]) => x)) + WIDTH - left;
  const high = Math.max(...corners.map(([, y, height]) => y + height)) - top;
  const { width, height } = frame();
  const zoom = Math.max(least, Math.min(1, (width - 2 * MARGIN) / wide, (height - 2 * MARGIN) / high));
  const x = Math.max(MARGIN, (width - wide * zoom) / 2) - left * zoom;
  const y = Math.max(MARGIN, (height - high * zoom) * 0.4) - top * zoom;
  update({ view: { zoom, x: Math.round(x), y: Math.round(y) } });
}

export function reveal(name) {
  const [[left, top], { x, y, zoom }, { width, height }] = [state.positions.get(name), state.view, frame()];
  const into = (start, length, room) => Math.max(8 - start, Math.min(0, room - 8 - start - length * zoom));
  pan(into(left * zoom + x, WIDTH, width), into(top * zoom + y, 80, height));
}
