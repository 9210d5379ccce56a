// The mapping table: a broker's columns beside its receiver's fields, and the first rows as they would arrive.

import { setting } from "./commands.js";
import { Scratch, dialog } from "./dialog.js";
import { h } from "./dom.js";
import { call } from "./server.js";
import { own, update } from "./state.js";
import { button, complaint, icon, select, spelled, table } from "./widgets.js";

const HOW = { name: "by name", position: "by position", mapping: "chosen" };

export function openMapping(name) {
  const seen = { tables: null, preview: null };
  const scratch = new Scratch(name, async (text) => {
    const tables = await call("tables", { text, broker: name });
    Object.assign(seen, { tables: tables.source.length || !seen.tables ? tables : seen.tables, preview: null });
    // A database may take long to answer, and the tables do not wait for it.
    call("preview", { text, broker: name })
      .catch((error) => ({ source: [], rows: [], set_aside: [], failure: error.message }))
      .then((preview) => {
        if (text === scratch.latest.text) Object.assign(seen, { preview }, preview.source.length && { tables: preview });
        update();
      });
  });
  const map = (...pairs) => scratch.change(...pairs.map(([field, column]) => setting(["components", name, "mapping", field], column)));
  const view = () => {
    const { tables, preview } = seen;
    const stated = scratch.keys.mapping ?? {};
    return dialog({
      title: "Mapping table",
      about: `${name} · which column fills which field`,
      size: "wide",
      body: [
        scratch.failure && complaint(scratch.failure),
        tables && [
          h(".columns", source(tables), tables.target.length ? target(tables, stated, map) : renames(tables, stated, map)),
          tables.problems.map(complaint),
          !tables.problems.length && firstRows(preview),
        ],
      ],
      note: "Fields that you leave alone are matched by name.",
      action: button("Done", null, () => scratch.keep(), { class: { primary: true } }),
    });
  };
  update({ dialog: view });
}

const sheet = (title, name, content) => h(".sheet", { key: title }, h("h3", title, h("small", name)), h(".scroll", content));

function source({ source: columns, source_name, mapping }) {
  const used = new Set(mapping.map((pair) => pair.column));
  const rows = columns.map((it) => h("tr", { class: { unused: !used.has(it.name) } }, h("td.tag", it.tag), h("td", h("code", it.name)), h("td.type", it.type)));
  return sheet("Source", source_name, rows.length ? table(["#", "Column", "Type"], rows, { "aria-label": "Source table" }) : h("p.hint", "Its columns are not known yet."));
}

function target({ source: columns, target: fields, target_name, mapping }, stated, map) {
  const row = (field) => {
    const key = own(stated, field.tag) === undefined ? field.name : field.tag;
    const pair = mapping.find((it) => it.field === field.name);
    const given = own(stated, key);
    const chosen = given === undefined ? "" : (pair?.column ?? spelled(given));
    const automatic = given === undefined ? (pair?.column ?? "Choose a column…") : "Match automatically";
    const names = new Set([...columns.map((it) => it.name), chosen].filter(Boolean));
    const choices = [["", automatic], ...[...names].map((it) => [it, it])];
    return h(
      "tr",
      { key: field.name, class: { unmatched: !pair } },
      h("td.wide", select(choices, chosen, (column) => map([key, column || undefined]), { "aria-label": `Column for ${field.name}` })),
      h("td.arrow", icon("right")),
      h("td.tag", field.tag),
      h("td", h("code", field.name)),
      h("td.type", field.type),
      h("td", h("span.badge", { class: { good: pair, warn: !pair } }, pair ? HOW[pair.by] : "no column")),
    );
  };
  return sheet("Target", target_name, table(["From column", "", "Tag", "Field", "Type", "Match"], fields.map(row), { "aria-label": "Target table" }));
}

/** A receiver without types takes every column, and a mapping renames. */
function renames({ source: columns }, stated, map) {
  const row = ({ name, tag }) => {
    const field = Object.keys(stated).find((key) => [name, tag].includes(spelled(stated[key])));
    const onchange = ({ target: { value } }) => map(...[field && [field, undefined], value.trim() && [value.trim(), name]].filter(Boolean));
    const input = h("input", { value: field ?? "", placeholder: name, "aria-label": `Field for ${name}`, onchange });
    return h("tr", { key: name }, h("td", h("code", name)), h("td.arrow", icon("right")), h("td.wide", input));
  };
  return sheet("Target", "no declared fields, so it gets every column", table(["Column", "", "Arrives as"], columns.map(row), { "aria-label": "Target table" }));
}

function firstRows(preview) {
  if (!preview) return sheet("Preview", "", h("p.hint", "Reading the first rows…"));
  const records = preview.rows.map((row) => (row?.constructor === Object ? row : { packet: row }));
  const names = [...new Set(records.flatMap(Object.keys))];
  const rows = records.map((record) => h("tr", names.map((name) => h("td.value", spelled(own(record, name)).slice(0, 200)))));
  return [
    sheet("Preview", "the first rows, as they would arrive", rows.length ? table(names, rows, { "aria-label": "Preview" }) : h("p.hint", preview.failure || "There are no rows to show.")),
    preview.set_aside.slice(0, 3).map((it) => complaint(`Set aside: ${it.where}: ${it.cause}`)),
  ];
}
