// The small parts that every panel uses.

import { h } from "./dom.js";

const ICONS = {
  file: "M6 3h8l5 5v13H6zM14 3v5h5M9 13h7M9 17h7",
  database: "M5 6c0-4 14-4 14 0s-14 4-14 0v12c0 4 14 4 14 0V6M5 12c0 4 14 4 14 0",
  network: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18c-5 5-5 13 0 18 5-5 5-13 0-18M3 12h18",
  stream: "M3 7c6-5 12 5 18 0M3 12c6-5 12 5 18 0M3 17c6-5 12 5 18 0",
  code: "M8 7l-5 5 5 5M16 7l5 5-5 5M13.5 5l-3 14",
  brick: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  clock: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 7v5l3 2",
  merge: "M3 6h3c6 0 4 6 10 6h5M3 18h3c6 0 4-6 10-6M18 9l3 3-3 3",
  split: "M3 12h4c6 0 4-6 10-6h4M7 12c6 0 4 6 10 6h4",
  terminal: "M3 5h18v14H3zM7 10l3 2-3 2M13 15h4",
  table: "M3 5h18v14H3zM3 10h18M10 5v14",
  undo: "M8 5L4 9l4 4M4 9h10a5 5 0 0 1 0 10h-3",
  redo: "M16 5l4 4-4 4M20 9H10a5 5 0 0 0 0 10h3",
  save: "M4 4h13l3 3v13H4zM8 4v5h7V4M8 20v-6h8v6",
  check: "M4 13l5 5L20 7",
  play: "M7 4l13 8-13 8z",
  stop: "M6 6h12v12H6z",
  upload: "M12 16V4M7 9l5-5 5 5M4 15v5h16v-5",
  plus: "M12 5v14M5 12h14",
  minus: "M5 12h14",
  close: "M6 6l12 12M18 6L6 18",
  fit: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5",
  layout: "M3 9h6v6H3zM15 3h6v6h-6zM15 15h6v6h-6zM9 12h3M15 6h-3v12h3",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  alert: "M12 4l9 16H3zM12 10v4M12 17v.1",
  down: "M6 9l6 6 6-6",
  up: "M6 15l6-6 6 6",
  left: "M20 12H4M10 6l-6 6 6 6",
  right: "M4 12h16M14 6l6 6-6 6",
};
const PICTURES = [
  [/^sql$/, "database"],
  [/^(http|webhook|endpoint|reply|snmp)$/, "network"],
  [/^(kafka|mqtt)$/, "stream"],
  [/^stdout$/, "terminal"],
  [/-window$/, "clock"],
  [/^(join|collator)$/, "merge"],
  [/^splitter$/, "split"],
  [/^mapper$/, "table"],
];
const BY_KIND = { broker: "file", sink: "file", brick: "code", service: "network", application: "brick" };

export const icon = (name) => h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));

export function emblem({ kind, uses }) {
  const picture = PICTURES.find(([pattern]) => pattern.test(uses))?.[1] ?? BY_KIND[kind];
  return h("span.emblem", { "data-kind": kind }, icon(picture));
}

export const button = (label, picture, onclick, props) =>
  h("button", { type: "button", key: label, onclick, ...props }, picture && icon(picture), label);

export const iconButton = (label, picture, onclick, props) =>
  h("button.quiet.square", { type: "button", title: label, "aria-label": label, onclick, ...props }, icon(picture));

export const complaint = (text) => h(".complaint", icon("alert"), h("span", text));

export const section = (title, ...content) => h("section", { key: title }, h("h3", title), content);

export const table = (headings, rows, props) =>
  h("table", props ?? {}, h("thead", h("tr", headings.map((heading) => h("th", heading)))), h("tbody", rows));

/** The shares of its time for which a component is busy, and blocked. For the rest it waits. */
export function timeBar(load) {
  const title = ["busy", "waiting", "blocked"].map((it) => `${percent(load[it])} ${it}`).join(", ");
  return h(".time", { title, role: "img", "aria-label": title }, ["busy", "blocked"].map((it) => h(`span.${it}`, { style: `width: ${100 * load[it]}%` })));
}

export function select(choices, chosen, choose, props) {
  // The key changes with the choices, as a select forgets its value when its options do.
  const key = JSON.stringify([choices, chosen]);
  const options = choices.map(([value, label]) => h("option", { key, value, selected: value === chosen }, label));
  return h("select", { onchange: (event) => choose(event.target.value), ...props }, options);
}

export const whole = (number) => number.toLocaleString("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
export const brief = (number) => (number < 10_000 ? whole(+number.toFixed(number < 1 ? 1 : 0)) : COMPACT.format(number));
export const percent = (share) => `${Math.round(100 * share)}%`;
export const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const spelled = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));
