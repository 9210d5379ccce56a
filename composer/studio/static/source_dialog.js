// Where a broker's data comes from: a file and its header, or a database, a script and a CREATE TABLE file.

import { setting } from "./commands.js";
import { Scratch, dialog } from "./dialog.js";
import { h } from "./dom.js";
import { lookAround } from "./draft.js";
import { field } from "./fields.js";
import { call, upload } from "./server.js";
import { boxNamed, isEditable, itemOf, mistakesOfBox, state, update } from "./state.js";
import { button, complaint, counted, select, spelled } from "./widgets.js";

const SUFFIXES = { csv: /\.(csv|tsv|txt)(\.\w+)?$/i, json: /\.json(\.\w+)?$/i, jsonl: /\.(jsonl|ndjson)(\.\w+)?$/i, parquet: /\.parquet$/i, zip: /\.zip$/i, sql: /\.(sql|ddl)$/i };

export const hasSourceDialog = (box) =>
  isEditable() && box.kind === "broker" && (box.uses === "sql" || Boolean(itemOf(box)?.paths.includes("path")));

export function openSource(name) {
  const box = boxNamed(name);
  const seen = { mistakes: [], columns: [], tables: [], insists: false };
  const scratch = new Scratch(name, async (text) => {
    const { schema, url } = scratch.keys;
    const [checked, found, tables] = await Promise.all([
      call("check", { text }),
      call("tables", { text, broker: name }).catch(() => null),
      schema ? call("schema_tables", { schema: spelled(schema), url: spelled(url) }).catch(() => []) : [],
    ]);
    // Its connections and its mapping are mended elsewhere.
    const mistakes = mistakesOfBox(box, checked).filter((it) => !/ is not connected/.test(it.message) && !it.place.endsWith(".mapping"));
    Object.assign(seen, { mistakes, columns: found?.source ?? [], tables, insists: false });
  });
  const put = (values) => scratch.change(...Object.entries(values).map(([key, value]) => setting(["components", name, key], value)));
  const original = state.text;
  const done = () => scratch.keep(() => seen.mistakes.length && !seen.insists && (seen.insists = true));
  const view = () =>
    dialog({
      title: box.uses === "sql" ? "Script and schema" : "Choose a file",
      about: `${name} · ${box.uses} broker`,
      size: "medium",
      body: [
        h(".columns", h("div", (box.uses === "sql" ? database : file)(box, scratch, put, seen)), sourceTable(seen.columns)),
        scratch.failure && complaint(scratch.failure),
        (seen.insists || scratch.latest.text !== original) && seen.mistakes.map((it) => complaint(it.message)),
      ],
      action: button(seen.insists ? "Keep anyway" : "Done", null, done, { key: "done", class: { primary: true } }),
    });
  lookAround();
  update({ dialog: view });
}

function file(box, scratch, put) {
  const { keys } = scratch;
  const { properties } = itemOf(box).settings;
  const option = (label, header) =>
    h("label.option", h("input", { type: "radio", name: "header", checked: (keys.header === false) === (header === false), onchange: () => put({ header }) }), label);
  return [
    picker("File", keys.path, SUFFIXES[box.uses], scratch, (path) => put({ path })),
    field(formOf(put), ["or_a_path"], properties.path, keys.path),
    properties.header && h(".field", { role: "radiogroup" }, option("First row contains field names", true), option("First row contains data", false)),
  ];
}

function database(box, scratch, put, { tables }) {
  const { keys } = scratch;
  const { properties } = itemOf(box).settings;
  const form = formOf(put);
  const names = [...new Set([...tables, keys.table].filter(Boolean))].map((table) => [table, table]);
  const table = select([["", "Choose a table…"], ...names], keys.table ?? "", (chosen) => put({ table: chosen || undefined }), { id: "table" });
  const script = {
    id: "script",
    rows: 6,
    spellcheck: "false",
    placeholder: keys.script ? `In the file ${keys.script}` : "SELECT …",
    value: spelled(keys.query),
    onchange: ({ target }) => put(target.value.trim() ? { query: target.value, script: undefined } : { query: undefined }),
  };
  return [
    field(form, ["url"], properties.url, keys.url, true),
    h(".field", h("label", { for: "script" }, "Script"), h("textarea.code", script), h("p.hint", `${properties.query.description} Leave it empty to read a whole table.`)),
    picker("CREATE TABLE file", keys.schema, SUFFIXES.sql, scratch, (schema) => put({ schema })),
    tables.length ? h(".field", h("label", { for: "table" }, "Table"), table) : field(form, ["table"], properties.table, keys.table),
  ];
}

const formOf = (put) => ({ id: "source", write: ([key], value) => put({ [key.replace("or_a_", "")]: value }) });

/** A file of the project, or one from this computer, which is copied into the project. */
function picker(label, chosen, suffix, scratch, choose) {
  const paths = new Set([...state.files.filter((path) => (suffix?.test(path) ?? true) && path !== state.file), chosen].filter(Boolean));
  const choices = [["", paths.size ? "Choose a file of the project…" : "The project has no such file"], ...[...paths].map((path) => [path, path])];
  const receive = async ({ target }) => {
    try {
      choose(await upload(target.files[0]));
      await lookAround();
    } catch (error) {
      scratch.failure = error.message;
      update();
    }
    target.value = "";
  };
  return h(
    ".field",
    h("label", { for: "picked" }, label),
    h(
      ".picker",
      select(choices, chosen ?? "", (path) => choose(path || undefined), { id: "picked" }),
      button("Upload…", "upload", (event) => event.currentTarget.nextSibling.click(), { title: "Copies a file into data/" }),
      h("input", { type: "file", hidden: true, onchange: receive }),
    ),
  );
}

function sourceTable(columns) {
  const rows = columns.map((it) => h("tr", h("td.tag", it.tag), h("td", h("code", it.name)), h("td.type", it.type)));
  return h(
    ".sheet",
    h("h3", "Source table", columns.length > 0 && h("small", counted(columns.length, "column"))),
    rows.length ? h(".scroll", h("table", { "aria-label": "Source table" }, h("tbody", rows))) : h("p.hint", "The columns appear here once a file is chosen."),
  );
}
