// The nodes, the wires between them, and what a run or a check has to say on them.

import { layOut } from "./commands.js";
import { h, memo } from "./dom.js";
import { HEAD, WIDTH, outlines, portHeight, portPoint, shapes } from "./geometry.js";
import { dragBackground, dragNodes, dragWire } from "./gestures.js";
import { openMapping } from "./mapping_dialog.js";
import { Router } from "./routing.js";
import { flowOn, shownRun } from "./running.js";
import { hasSourceDialog, openSource } from "./source_dialog.js";
import { boxNamed, choose, groups, isEditable, mistakesOfBox, mistakesOfWire, own, state, update, wireId } from "./state.js";
import { fit, onWheel, reveal, zoomBy } from "./viewport.js";
import { brief, button, complaint, counted, emblem, icon, iconButton, percent, spelled, timeBar } from "./widgets.js";

const at = ([x, y]) => `translate: ${x}px ${y}px`;
const keepPress = (event) => event.stopPropagation();

export function canvas() {
  const { x, y, zoom } = state.view;
  const sizes = shapes();
  const shared = [sizes, state.palette, shownRun()];
  const places = outlines(sizes);
  const router = new Router([...places.values()]);
  const wires = state.drawing.wires.map((wire) => {
    const { source, source_port, target, target_port } = wire.connection;
    const route = router.route(portPoint(sizes.get(source), source, "outputs", source_port), portPoint(sizes.get(target), target, "inputs", target_port));
    return memo(wire, [...shared, route.path, state.wire], () => placed(wire, route));
  });
  const nodes = state.drawing.boxes.map((box) => {
    const aimed = state.gesture?.other?.name === box.name && state.gesture.other;
    const needs = [...shared, state.positions.get(box.name), state.selected.has(box.name), aimed];
    return memo(box, needs, () => node(box, sizes.get(box.name)));
  });
  const dots = 24 * zoom * (zoom < 0.5 ? 4 : 1);
  const grid = `${at([x % dots, y % dots])}; inset: ${-2 * dots}px; background-size: ${dots}px ${dots}px`;
  return h(
    ".canvas",
    { tabindex: -1, role: "group", "aria-label": "Canvas", onpointerdown: dragBackground, onwheel: onWheel },
    h(".dots", { style: grid }),
    h(
      ".world",
      { style: `transform: translate(${x}px, ${y}px) scale(${zoom})` },
      groups().map((names) => frame(names, places)),
      h("svg.wires", wires.map((it) => it.line), newWire(sizes, router)),
      nodes,
      wires.map((it) => it.label),
      remark(wires, sizes),
      selectedArea(),
    ),
    !state.drawing.boxes.length && emptyNote(),
    h(
      ".controls",
      { onpointerdown: keepPress },
      iconButton("Zoom out", "minus", () => zoomBy(1 / 1.25)),
      button(`${Math.round(zoom * 100)}%`, null, () => zoomBy(1 / zoom), { key: "zoom", class: { quiet: true }, title: "Actual size" }),
      iconButton("Zoom in", "plus", () => zoomBy(1.25)),
      iconButton("Fit to window", "fit", () => fit()),
      iconButton("Lay out", "layout", layOut),
    ),
  );
}

/** Around each of the components that run in one process, and around those that lie side by side with no other between. */
function frame(names, places) {
  const own = names.map((name) => places.get(name));
  const around = (some) => [Math.min, Math.min, Math.max, Math.max].map((pick, side) => pick(...some.map((it) => it[side])));
  const [left, top, right, bottom] = around(own);
  const hasStranger = [...places].some(([name, it]) => !names.includes(name) && it[0] < right && it[2] > left && it[1] < bottom && it[3] > top);
  return (hasStranger ? own : [around(own)]).map(([x1, y1, x2, y2], index) =>
    h(".together", { key: `${names} ${index}`, style: `${at([x1 - 12, y1 - 16])}; width: ${x2 - x1 + 24}px; height: ${y2 - y1 + 34}px` }, h("small", hasStranger ? `together: ${names.join(", ")}` : "together")),
  );
}

function placed(wire, route) {
  const found = { wire, id: wireId(wire), ...route, mistakes: mistakesOfWire(wire), flow: flowOn(wire) };
  return { ...found, line: line(found), label: label(found) };
}

const pressWire = (id) => (event) => {
  event.stopPropagation();
  choose([], id);
};

function line({ id, path, mistakes, flow }) {
  const classes = { selected: id === state.wire, faulty: mistakes.length, flowing: flow?.rate > 0 };
  const props = { key: id, class: classes, "data-wire": id, onpointerdown: pressWire(id) };
  return h("g.wire", props, h("path.reach", { d: path }), h("path.line", { d: path }));
}

function label({ wire, id, middle, mistakes, flow }) {
  const { grouping, fields, first } = wire.connection;
  const notes = [first && "first", fields.length ? `by ${fields.join(", ")}` : grouping !== "shuffle" && grouping, wire.keys.mapping && "mapped"];
  const rate = flow?.rate != null && [h("b", `${brief(flow.rate)}/s`), flow.backlog > 0 && h("small", `${brief(flow.backlog)} waiting`)];
  const content = mistakes.length ? icon("alert") : flow ? rate || h("b", brief(flow.count)) : notes.filter(Boolean).join(" · ");
  const props = { key: id, style: at(middle), "data-wire": id, onpointerdown: pressWire(id) };
  return content && h(".label", { ...props, class: { faulty: mistakes.length, measured: flow } }, content);
}

function node(box, shape) {
  const { name } = box;
  const mistakes = mistakesOfBox(box);
  const [counts, record] = [own(shownRun()?.components, name), own(shownRun()?.applications, name)];
  const isSource = box.kind === "broker" || ((box.keys.live === true || box.keys.poll != null) && !shape.fed);
  const inputs = [!isSource && !box.inputs.length && "A", ...shape.inputs].filter(Boolean);
  const outputs = [box.kind !== "sink" && "A", ...shape.outputs].filter(Boolean);
  return h(
    ".node",
    {
      key: name,
      "data-name": name,
      "data-state": record?.state,
      tabindex: 0,
      role: "group",
      "aria-label": `${name}, ${box.kind}`,
      class: { selected: state.selected.has(name), faulty: mistakes.length, ported: shape.height > HEAD },
      style: `${at(state.positions.get(name))}; width: ${WIDTH}px; height: ${shape.height}px`,
      onpointerdown(event) {
        if (event.button) return;
        event.stopPropagation();
        dragNodes(event, name);
      },
      onfocus(event) {
        if (!event.target.matches(":focus-visible") || state.selected.has(name)) return;
        choose([name]);
        reveal(name);
      },
      ondblclick: () => hasSourceDialog(box) && openSource(name),
    },
    h(".head", emblem(box), h(".names", h("strong", { title: name }, name), h("small", { title: caption(box) }, caption(box)))),
    counts?.load && timeBar(counts.load),
    inputs.map((port) => portDot(name, shape, "inputs", port)),
    outputs.map((port) => portDot(name, shape, "outputs", port)),
    hasSourceDialog(box) &&
      h("button.script", { title: "Source and script", "aria-label": `Source of ${name}`, onclick: () => openSource(name) }, "S"),
    h(
      ".badges",
      replicasBadge(box.keys.replicas, counts?.replicas),
      counts?.cached > 0 && h("span.badge", { title: `${brief(counts.cached)} packets from its cache` }, `${percent(counts.cached / Math.max(counts.cached, counts.received))} cached`),
      counts?.is_bottleneck && h("span.badge.warn", "bottleneck"),
      counts?.holds_back.length > 0 && h("span.badge.warn", { title: `It holds the watermark of ${counts.holds_back.join(", ")} back.` }, "holds time back"),
      record && h("span.badge.state", { "data-state": record.state }, record.state),
      counts?.stalled > 0 && h("span.badge.warn", "stalled"),
      counts?.set_aside > 0 && h("span.badge.warn", `${brief(counts.set_aside)} set aside`),
      mistakes.length > 0 && h("span.badge.bad", { title: mistakes.map((it) => it.message).join("\n") }, counted(mistakes.length, "problem")),
    ),
  );
}

function replicasBadge(written, running) {
  const range = written?.max && `${written.min ?? 1}–${written.max}`;
  const count = running ?? range ?? written;
  return (range || count > 1) && h("span.badge", { title: range && `From ${range} replicas, by its load` }, `×${count}`);
}

function caption({ kind, uses, keys }) {
  if (!["broker", "sink"].includes(kind)) return uses || spelled(keys.address) || kind;
  const setting = ["table", "topic", "port"].find((key) => keys[key]);
  return spelled(keys.path).split("/").pop() || (setting ? `${setting} ${spelled(keys[setting])}` : `${uses} ${kind}`);
}

function portDot(name, shape, side, port) {
  const { other } = state.gesture ?? {};
  const aimed = other?.name === name && other.side === side && other.port === port;
  const props = { key: port, "data-port": port, class: { aimed }, style: `top: ${portHeight(shape[side], port)}px` };
  return h(`.port.${side}`, { ...props, onpointerdown: (event) => dragWire(event, name, side, port) }, port !== "A" && h("span", port));
}

function newWire(sizes, router) {
  const { name, side, port, point, other, trial } = state.gesture ?? {};
  if (!point) return null;
  const ends = [portPoint(sizes.get(name), name, side, port), other ? portPoint(sizes.get(other.name), other.name, other.side, other.port) : point];
  const { path } = router.route(...(side === "outputs" ? ends : ends.reverse()));
  return h("g.wire.new", { class: { faulty: trial?.mistakes?.length } }, h("path.line", { d: path }));
}

/** Why the connection that is being drawn, or the selected one, does not fit. */
function remark(wires, sizes) {
  const { other, trial } = state.gesture ?? {};
  const chosen = !state.gesture && wires.find((each) => each.id === state.wire);
  const mistakes = chosen ? chosen.mistakes : trial?.mistakes;
  if (!mistakes?.length) return null;
  const point = chosen ? chosen.middle : portPoint(sizes.get(other.name), other.name, other.side, other.port);
  const sender = chosen && boxNamed(chosen.wire.connection.source);
  return h(
    ".remark",
    { role: "alert", style: `${at(point)}; --zoom: ${state.view.zoom}`, class: { passing: !chosen }, onpointerdown: keepPress },
    complaint(mistakes[0].message),
    mistakes.length > 1 && h("small", `and ${mistakes.length - 1} more`),
    sender?.kind === "broker" && isEditable() && button("Map the columns", "table", () => openMapping(sender.name)),
  );
}

function selectedArea() {
  const { left, top, width, height } = state.gesture?.area ?? {};
  return width > 0 && h(".area", { style: `${at([left, top])}; width: ${width}px; height: ${height}px` });
}

function emptyNote() {
  const mend = button("Show the text", "code", () => update({ dock: "Text" }), { onpointerdown: keepPress });
  return state.drawing.readable
    ? h(".empty", icon("layout"), h("h2", "Start with your data"), h("p", "Drag a broker here from the left, then a brick and a sink, and connect them port to port."))
    : h(".empty", icon("alert"), h("h2", `${state.file} cannot be drawn`), h("p", state.checked.mistakes[0]?.message), mend);
}
