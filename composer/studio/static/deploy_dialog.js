// Chooses between `compose build`, `up` and `export`, and their options.

import { close, dialog } from "./dialog.js";
import { h } from "./dom.js";
import { field } from "./fields.js";
import { start } from "./running.js";
import { isDirty, state, update } from "./state.js";
import { button } from "./widgets.js";

const WAYS = {
  build: ["Build", "An image for each component, blueprint.json and docker-compose.yml."],
  up: ["Build and start", "Runs it in containers on this machine, and follows it on the canvas."],
  export: ["Export", "Writes the files for a cluster under build/."],
};
const SETTINGS = {
  base_image: { type: "string", description: 'By default python:3.X-slim. "host" makes one from this machine\'s Python.' },
  registry: { type: "string", description: "HOST/PREFIX to push the images to first, so that the cluster can pull them." },
  fresh: { type: "boolean", default: false, description: "Discard the state of the last run." },
};
const order = { command: "build", target: "kubernetes" }; // kept from one deployment to the next

export function openDeploy() {
  update({ dialog: view });
}

function view() {
  const put = (key, value) => {
    order[key] = value;
    update();
  };
  const form = { id: "deploy", write: ([key], value) => put(key, value) };
  const schemas = { ...SETTINGS, target: { enum: state.palette.exports } };
  const keys = { build: ["base_image"], up: ["base_image", "fresh"], export: ["target", "registry", "base_image"] }[order.command];
  const way = ([command, [title, about]]) =>
    h("label.option.card", h("input", { type: "radio", name: "way", value: command, checked: order.command === command, onchange: () => put("command", command) }), h(".names", h("strong", title), h("small", about)));
  const go = () => {
    close();
    start({ ...order });
  };
  return dialog({
    title: "Deploy",
    about: state.file,
    body: [h(".field", Object.entries(WAYS).map(way)), keys.map((key) => field(form, [key], schemas[key], order[key], key === "target"))],
    note: isDirty() && "Your changes are saved first.",
    action: button(WAYS[order.command][0], null, go, { key: "go", class: { primary: true } }),
  });
}
