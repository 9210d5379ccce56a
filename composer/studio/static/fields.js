// Form fields from declared settings, given as JSON Schema. What is typed is stored as it reads; the check judges it.
//
// A form has `write(path, value)`, where undefined removes the key, and may have `mistakesAt`, `isPath` and an `id`.

import { h } from "./dom.js";
import { parse } from "./server.js";
import { own } from "./state.js";
import { complaint, iconButton, select, spelled } from "./widgets.js";

const LONG_TEXTS = ["query", "description", "body"];

const isObject = (value) => value?.constructor === Object;
const variants = (schema) => (schema.anyOf ? schema.anyOf.flatMap(variants) : schema.type === "null" ? [] : [schema]);
const typesOf = (schema) => variants(schema).flatMap((each) => each.type ?? (each.enum ? "string" : "any"));
const titled = (key) => key[0].toUpperCase() + key.slice(1).replaceAll("_", " ");

/** Those that are required come first. */
export function fields(form, path, schema, values, keys = Object.keys(schema.properties)) {
  const isRequired = (key) => schema.required?.includes(key) ?? false;
  return keys
    .toSorted((one, other) => isRequired(other) - isRequired(one))
    .map((key) => field(form, [...path, key], schema.properties[key], own(values, key), isRequired(key)));
}

export function field(form, path, schema, value, required = false) {
  // Without the component's name, so that the field keeps its focus through a renaming.
  const id = `${form.id ?? "field"}:${path.slice(path[0] === "components" ? 2 : 0).join(".")}`;
  const { group, view } = control(form, path, schema, value, id, required);
  const mistakes = form.mistakesAt?.(path, group) ?? [];
  const name = [titled(path.at(-1)).replace(/^Url$/, "URL"), required && h("span.required", { "aria-hidden": "true" })];
  return h(
    ".field",
    { key: id, class: { faulty: mistakes.length } },
    h("label", { for: id, title: path.at(-1) }, name),
    view,
    mistakes.length ? mistakes.map((it) => complaint(it.message)) : schema.description && h("p.hint", schema.description),
  );
}

function control(form, path, schema, value, id, required) {
  const options = variants(schema);
  const write = (typed) => form.write(path, typed);
  const [only] = options.length === 1 ? options : [{}];
  const choices = only.enum ?? (only.type === "boolean" && [true, false]);
  if (choices) return { view: choice(choices, schema.default, value, write, id, required) };
  if (only.type === "object" && (value == null || isObject(value))) {
    if (only.properties) return { group: true, view: h(".nested", fields(form, path, only, value)) };
    return { view: entries(form, path, only.additionalProperties ?? {}, value ?? {}, id) };
  }
  const shown = asText(schema, value);
  const long = LONG_TEXTS.includes(path.at(-1)) || shown.includes("\n");
  const props = { id, value: shown, spellcheck: "false", autocomplete: "off", list: form.isPath?.(path) && "files" };
  props.placeholder = schema.placeholder ?? (isObject(schema.default) ? "" : asText(schema, schema.default ?? undefined));
  props.onchange = (event) => write(fromText(schema, event.target.value));
  return { view: long ? h("textarea", { ...props, rows: 3 }) : h("input", props) };
}

function choice(choices, fallback, value, write, id, required) {
  const label = (each) => ({ true: "Yes", false: "No", "\t": "Tab" })[each] ?? spelled(each);
  const known = value === undefined || choices.includes(value) ? choices : [...choices, value];
  const listed = known.map((each) => [JSON.stringify(each), label(each)]);
  const unset = required ? "Choose…" : fallback == null ? "Default" : `Default (${label(fallback)})`;
  if (!required || value === undefined) listed.unshift(["", unset]);
  return select(listed, JSON.stringify(value) ?? "", (chosen) => write(chosen ? parse(chosen) : undefined), { id });
}

function entries(form, path, schema, values, id) {
  const input = (label, value, onchange, props) => h("input", { "aria-label": label, spellcheck: "false", value, onchange, ...props });
  const valueProps = (key) => ({ list: form.isPath?.([...path, key]) && "files" });
  const rows = Object.entries(values).map(([key, value]) =>
    h(
      ".entry",
      { key },
      h("code", { title: key }, key),
      input(key, asText(schema, value), (event) => form.write([...path, key], fromText(schema, event.target.value) ?? ""), valueProps(key)),
      iconButton(`Remove ${key}`, "close", () => form.write([...path, key], undefined)),
    ),
  );
  const addTyped = (event) => {
    const [name, text] = event.target.parentNode.querySelectorAll("input");
    if (!name.value.trim() || !text.value) return;
    form.write([...path, name.value.trim()], fromText(schema, text.value));
    name.value = text.value = "";
  };
  const blank = [input(`New name in ${path.at(-1)}`, "", addTyped, { id, placeholder: "name" }), input(`New value in ${path.at(-1)}`, "", addTyped, { placeholder: "value", ...valueProps("") })];
  return h(".entries", rows, h(".entry", blank));
}

/** Such that `fromText` gives the value back. */
function asText(schema, value) {
  if (value === undefined) return "";
  const plain = Array.isArray(value) && typesOf(schema).includes("array") ? value.map(spelled).join(", ") : spelled(value);
  const same = !plain || JSON.stringify(fromText(schema, plain)) === JSON.stringify(value);
  return same || typesOf(schema).join() === "string" ? plain : JSON.stringify(value);
}

function fromText(schema, text) {
  const types = typesOf(schema);
  if (text === "") return undefined;
  if (types.every((type) => type === "string")) return text;
  const isList = types.includes("array");
  try {
    const value = parse(text);
    if (!isList || Array.isArray(value) || typeof value === "string") return value;
  } catch {
    // Not JSON, so it is text.
  }
  const items = text.split(",").map((item) => item.trim()).filter(Boolean);
  return isList && (items.length > 1 || !types.includes("string")) ? items : text;
}
