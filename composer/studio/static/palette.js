// The list of what can be put on the canvas.

import { add } from "./commands.js";
import { h } from "./dom.js";
import { dragFromPalette } from "./gestures.js";
import { state, update } from "./state.js";
import { emblem } from "./widgets.js";

function matching() {
  const words = state.search.toLowerCase().split(/\s+/);
  const text = (item) => `${item.label} ${item.uses} ${item.group} ${item.about}`.toLowerCase();
  return state.palette.items.filter((item) => words.every((word) => text(item).includes(word)));
}

function addBest() {
  const found = matching();
  const named = found.find((item) => item.label.toLowerCase() === state.search.toLowerCase().split(" ")[0]);
  if (found.length) add(named ?? found[0]).then(() => update({ search: "" }));
}

export function palette() {
  const found = matching();
  return h(
    "nav.palette",
    { "aria-label": "Palette" },
    h("input", {
      type: "search",
      value: state.search,
      placeholder: "Find a component",
      "aria-label": "Find a component",
      oninput: (event) => update({ search: event.target.value }),
      onkeydown: (event) => event.key === "Enter" && addBest(),
    }),
    h(
      ".groups",
      [...Map.groupBy(found, (item) => item.group)].map(([group, items]) =>
        h("details", { key: group, open: true }, h("summary", group), h(".items", items.map(entry))),
      ),
      !found.length && h("p.hint", "Nothing matches."),
    ),
  );
}

function entry(item) {
  const props = {
    key: item.uses,
    title: [item.kind === "brick" && item.uses, item.about].filter(Boolean).join("\n"),
    "aria-label": `Add ${item.label}${item.uses && ` ${item.kind}`}`,
    class: { short: ["broker", "sink"].includes(item.kind) || !item.uses },
    onpointerdown: (event) => dragFromPalette(event, item),
    onclick: (event) => event.detail === 0 && add(item), // by keyboard; a pointer's click ends the drag
  };
  return h("button.item", props, emblem(item), h("span", item.label));
}

export function carried() {
  const { item, clientX, clientY } = state.gesture ?? {};
  return item && h(".carried", { style: `left: ${clientX}px; top: ${clientY}px` }, emblem(item), h("strong", item.label));
}
