// The panel on the right: the selected component, connection or application, or else the solution.

import { activityOf, packetFields, trafficOn } from "./activity.js";
import { connect, remove, rename, rewire, setting, wireWith } from "./commands.js";
import { h } from "./dom.js";
import { edit } from "./draft.js";
import { field, fields } from "./fields.js";
import { shortcuts } from "./keyboard.js";
import { openMapping } from "./mapping_dialog.js";
import { hasSourceDialog, openSource } from "./source_dialog.js";
import { boxNamed, choose, factsOf, isEditable, itemOf, mistakesOfBox, mistakesOfWire, namesIn, own, state, statedGroups, wireId } from "./state.js";
import { button, complaint, counted, emblem, icon, iconButton, section, select } from "./widgets.js";

const write = (path, value) => edit([setting(path, value)]);
const folded = (title, content) => content.length > 0 && h("details", { key: title }, h("summary", title), content);

export function properties() {
  const [wire, [name]] = [wireWith(state.wire), state.selected];
  const several = state.selected.size > 1;
  const content = wire ? connection(wire) : several ? group() : name === undefined ? solution() : component(boxNamed(name));
  return h("aside.properties", { key: state.formsKey, "aria-label": "Properties" }, content);
}

function heading(picture, title, about, removable = true) {
  const trash = removable && isEditable() && iconButton("Delete", "trash", remove);
  return h("header", picture, h(".names", h("h2", title), h("small", about)), trash);
}

function group() {
  const chosen = state.drawing.boxes.map((box) => box.name).filter((name) => state.selected.has(name));
  const isOne = statedGroups().some((it) => chosen.every((name) => namesIn(it).includes(name)));
  const without = (it) => {
    const components = namesIn(it).filter((name) => !chosen.includes(name));
    return components.length < 2 ? [] : [Array.isArray(it) ? components : { ...it, components }];
  };
  const regrouped = [...statedGroups().flatMap(without), ...(isOne ? [] : [chosen])];
  const regroup = button(isOne ? "Run apart" : "Run together", isOne ? "split" : "merge", () => write(["together"], regrouped.length ? regrouped : undefined));
  return [
    heading(h("span.emblem", icon("layout")), counted(chosen.length, "component"), "Drag one to move them all"),
    isEditable() && h("section.lead", h("p.hint", "Components that run together share one process and one image."), h(".actions", regroup)),
  ];
}

function solution() {
  const { kind, keys, boxes, wires } = state.drawing;
  const form = { write, mistakesAt: (path, exactly) => within(state.checked.mistakes, path, exactly) };
  const schema = state.palette.solution;
  const hidden = ["name", "description", "components", "connections", "$schema", "format_version"];
  const rest = Object.keys(schema.properties).filter((key) => !hidden.includes(key));
  const { true: defaults = [], false: whole = [] } = Object.groupBy(rest, (key) => key in state.palette.keys.sink.properties && key !== "kubernetes");
  const parts = boxes[0]?.kind === "application" ? [counted(boxes.length, "application")] : [counted(boxes.length, "component"), counted(wires.length, "connection")];
  return [
    heading(h("span.emblem", icon("layout")), { book: "Book", channel: "Channel" }[kind] ?? "Solution", parts.join(", "), false),
    isEditable()
      ? [h("section", fields(form, [], schema, keys, ["name", "description"])), folded("Defaults for every component", fields(form, [], schema, keys, defaults)), folded("State, groups and deployment", fields(form, [], schema, keys, whole))]
      : state.drawing.readable && h("section", h("p.hint", "The studio shows and runs this kind of file. Change it in your editor, and the canvas follows.")),
    isEditable() && section("Keys", h("dl.shortcuts", shortcuts.map(([keys, does]) => [h("dt", h("kbd", keys)), h("dd", does)]))),
  ];
}

function component(box) {
  const { name, kind } = box;
  const [item, facts, mistakes] = [itemOf(box), factsOf(name), mistakesOfBox(box)];
  const pinned = new Set();
  const settings = isEditable() && settingsOf(box, item, facts, (path, exactly) => {
    const found = within(mistakes, path, exactly);
    found.forEach((it) => pinned.add(it));
    return found;
  });
  const loose = mistakes.filter((it) => !pinned.has(it));
  const actions = [
    hasSourceDialog(box) && button(box.uses === "sql" ? "Script" : "Choose file", box.uses === "sql" ? "database" : "file", () => openSource(name)),
    kind === "broker" && isEditable() && button("Mapping table", "table", () => openMapping(name)),
    box.opens && h("a.button", { href: `?file=${encodeURIComponent(box.opens)}` }, icon("right"), "Open the solution"),
  ].filter(Boolean);
  const about = box.uses && item?.about;
  return [
    heading(emblem(box), name, ["broker", "sink"].includes(kind) ? `${box.uses} ${kind}` : kind),
    (about || loose.length + actions.length > 0) &&
      h("section.lead", about && h("p.hint", about), loose.map((it) => complaint(it.component && !it.place ? `${it.where}: ${it.message}` : it.message)), actions.length > 0 && h(".actions", actions)),
    activityOf(box),
    settings,
    packetFields("Takes", facts?.takes),
    packetFields("Gives", facts?.gives),
    isEditable() && connections(box),
  ];
}

function settingsOf(box, item, facts, mistakesAt) {
  const { name, kind, keys } = box;
  const at = ["components", name];
  const isPath = (path) => item?.paths?.includes(path[2]) || ["brick", "files", "proto", "include"].includes(path[2]);
  const form = { write, mistakesAt, isPath };
  const shared = state.palette.keys[kind];
  const declared = item?.settings ?? { properties: {} };
  const isFirst = (key) => declared.required?.includes(key) || key in keys || Object.keys(declared.properties).length < 5;
  const { true: first = [], false: more = [] } = Object.groupBy(Object.keys(declared.properties), isFirst);
  const named = item?.settings || item?.options ? [] : [kind, ...(shared.required ?? []).filter((key) => key !== kind)];
  const options = item?.options ?? optionsOf(keys, facts, item?.parameters);
  const common = Object.keys(shared.properties).filter((key) => key !== kind && !named.includes(key) && !(key === "options" && options));
  const { true: stated = [], false: unstated = [] } = Object.groupBy(common, (key) => key in keys);
  const unknown = Object.keys(keys).filter((key) => !own(shared.properties, key) && !own(declared.properties, key));
  const renaming = { write: (_, value) => rename(name, value ?? "") };
  return [
    h(
      "section.settings",
      field(renaming, ["component", "name"], { type: "string" }, name),
      fields(form, at, shared, keys, named),
      fields(form, at, declared, keys, first),
      options && fields(form, [...at, "options"], options, keys.options),
      fields(form, at, shared, keys, stated),
      unknown.map((key) => field(form, [...at, key], { description: "Clear this to remove it." }, keys[key])),
    ),
    folded("More settings", fields(form, at, declared, keys, more)),
    folded("Running and packaging", fields(form, at, shared, keys, unstated)),
  ];
}

/** A field for each option that the brick declares or is given; null where they are not known. */
function optionsOf(keys, facts, parameters) {
  const names = (facts?.options ?? []).filter((name) => !own(keys.files, name) && !own(keys.outputs, name));
  if (!names.length) return null;
  const all = [...names, ...Object.keys(keys.options ?? {})];
  return { properties: Object.fromEntries(all.map((name) => [name, own(parameters, name) ?? {}])), required: facts.required };
}

/** The mistakes at a key or, unless `exactly`, anywhere within it. */
function within(mistakes, path, exactly) {
  const place = path.join(".");
  return mistakes.filter((it) => it.place === place || (!exactly && /^[.[]/.test(it.place.slice(place.length)) && it.place.startsWith(place)));
}

function connections(box) {
  const wires = state.drawing.wires.filter(({ connection: it }) => [it.source, it.target].includes(box.name));
  const receivers = state.drawing.boxes.filter((other) => other.kind !== "broker" && other !== box);
  const ends = receivers.flatMap(({ name, inputs }) => (inputs.length ? inputs.map((port) => [`${name}.${port}`, `${name}.${port}`]) : [[`${name}.A`, name]]));
  const canSend = box.kind !== "sink" && ends.length > 0;
  const props = { id: "connect-to", "aria-label": "Connect to" };
  return (
    (canSend || wires.length > 0) &&
    section(
      "Connections",
      wires.map((wire) => h("button.row", { onclick: () => choose([], wireId(wire)) }, wire.place.replace("->", "→"))),
      canSend && select([["", "Connect to…"], ...ends], "", (to) => to && connect(`${box.name}.A`, to), props),
    )
  );
}

function connection(wire) {
  const { source, source_port, target, target_port } = wire.connection;
  return [
    heading(h("span.emblem", icon("right")), `${source} → ${target}`, boxNamed(source).kind === "application" ? "starts after success" : "connection"),
    mistakesOfWire(wire).length > 0 && h("section.lead", mistakesOfWire(wire).map((it) => complaint(it.message))),
    trafficOn(wire),
    isEditable() && h("section.settings", h(".pair", portField(wire, "from", source, source_port), portField(wire, "to", target, target_port)), connectionFields(wire)),
    packetFields(`${source} gives`, factsOf(source)?.gives),
    packetFields(`${target} takes`, factsOf(target)?.takes),
  ];
}

function portField(wire, end, name, port) {
  const form = { write: (_, value) => rewire(wire, (keys) => (keys[end] = `${name}.${value ?? "A"}`)) };
  return field(form, [`${end}_port`], { type: "string", default: "A" }, port === "A" ? undefined : port);
}

function connectionFields(wire) {
  const stated = wire.keys;
  const put = (object, [key, ...inner], value) => {
    if (inner.length) value = put({ ...object[key] }, inner, value);
    if (value === undefined || (inner.length && !Object.keys(value).length)) delete object[key];
    else object[key] = value;
    return object;
  };
  const form = { write: (path, value) => rewire(wire, (keys) => put(keys, path, value)) };
  const { from, to, grouping, ...others } = state.palette.connection.properties;
  const [plain, keyed] = ["enum", "properties"].map((key) => grouping.anyOf.find((each) => each[key]));
  const byFields = { write: (_, names) => form.write(["grouping"], names && { fields: names }) };
  return [
    !stated.grouping?.fields && field(form, ["grouping"], { ...plain, description: grouping.description }, stated.grouping),
    field(byFields, ["group_by_fields"], keyed.properties.fields, stated.grouping?.fields),
    fields(form, [], { properties: others }, stated),
  ];
}
