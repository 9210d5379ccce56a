// The list of what can be put on the canvas.

import { add } from "./commands.js";
import { h } from "./dom.js";
import { dragFromPalette } from "./gestures.js";
import { state, update } from "./state.js";
import { emblem } from "./widgets.js";

export function palette() {
  const words = state.search.toLowerCase().split(/\s+/);
  const text = (item) => `${item.label} ${item.uses} ${item.group} ${item.about}`.toLowerCase();
  const found = state.palette.items.filter((item) => words.every((word) => text(item).includes(word)));
  const best = found.find((item) => item.label.toLowerCase() === words[0]) ?? found[0];
  return h(
    "nav.palette",
    { "aria-label": "Palette" },
    h("input", {
      type: "search",
      placeholder: "Find a component",
      "aria-label": "Find a component",
      oninput: (event) => update({ search: event.target.value }),
      onkeydown: (event) => event.key === "Enter" && best && add(best),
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
