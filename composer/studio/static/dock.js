// The panel beneath the canvas: problems, the log, and the file's own text.

import { moment } from "./activity.js";
import { h } from "./dom.js";
import { retype } from "./draft.js";
import { isActive } from "./running.js";
import { call } from "./server.js";
import { boxNamed, choose, complain, drawNow, isBook, mistakesOfBox, state, update, wireId } from "./state.js";
import { reveal } from "./viewport.js";
import { icon, iconButton, table, whole } from "./widgets.js";

const PANES = { Problems: problems, Log: log, Runs: runs, Text: text };
const DOING = { run: "Running", up: "Running in containers", build: "Building", export: "Exporting", stop: "Stopping" };
const ENDINGS = { 0: ["Finished", "good"], 2: ["Did not start", "bad"], 3: ["Finished, with packets set aside", "warn"], 130: ["Stopped", ""], "-15": ["Stopped", ""] };
const TONES = { finished: "good", failed: "bad", refused: "bad", interrupted: "warn", running: "busy" };
let followsLog = true;

export function dock() {
  const count = state.drawing.boxes.length || !state.drawing.readable ? state.checked.mistakes.length : 0;
  const tab = (name) =>
    h(
      "button.tab",
      { role: "tab", "aria-selected": String(state.dock === name), onclick: () => update({ dock: state.dock === name ? null : name }) },
      name,
      name === "Problems" && count > 0 && h("span.badge.bad", whole(count)),
    );
  const toggle = iconButton(state.dock ? "Hide the panel" : "Show the panel", state.dock ? "down" : "up", () => update({ dock: state.dock ? null : "Problems" }));
  return h(".dock", h(".tabs", h("div", { role: "tablist" }, Object.keys(PANES).filter((name) => name !== "Runs" || !isBook()).map(tab)), status(), toggle), PANES[state.dock]?.());
}

function status() {
  const { job, run } = state;
  let [words, tone] = ["", ""];
  if (job?.running) [words, tone] = [DOING[job.stopping ? "stop" : job.command], "busy"];
  else if (isActive()) [words, tone] = ["Running, started elsewhere", "busy"];
  else if (job) [words, tone] = ENDINGS[job.exit_status] ?? ["Failed", "bad"];
  if (words.startsWith("Finished") && ["run", "up", "stop"].includes(job.command) && run?.state === "stopped") [words, tone] = ["Stopped", ""];
  const seconds = job?.running && `${Math.max(0, Math.round(Date.now() / 1000 - job.started))} s`;
  return h(".status", words && [h("span.light", { "data-tone": tone }), h("span", { role: "status" }, words), h("small", seconds), isActive() && progress(run)]);
}

function progress({ done, how_far }) {
  return done != null && [h(".time.progress", { role: "progressbar", "aria-valuenow": Math.floor(100 * done) }, h("span.busy", { style: `width: ${100 * done}%` })), h("small", how_far)];
}

function runs() {
  const of = `${state.run?.launch} ${state.run?.state}`;
  if (state.history?.of !== of) {
    const asked = (state.history = { of, entries: state.history?.entries });
    call("history").then((entries) => state.history === asked && update({ history: { of, entries } }), complain);
  }
  const { entries } = state.history;
  if (!entries?.length) return h(".pane", entries && h("p.notice", "It has not run yet."));
  const row = ({ started, cells: [took, run, outcome, ...rest] }) =>
    h("tr", h("td", moment(started)), h("td", took), h("td.value", run), h("td", h("span.badge", { "data-tone": TONES[outcome] }, outcome)), rest.map((it) => h("td", it)));
  return h(".pane.runs", table(["Started", "Took", "Run", "Outcome", "Read", "Set aside", "Restarts", ""], entries.toReversed().map(row)));
}

function problems() {
  const { mistakes, notices } = state.checked;
  const row = (it) => h("button.problem", { onclick: () => goTo(it) }, icon("alert"), h("span", it.place && h("b", `${it.place.replace(/^components\./, "").replace("->", "→")} `), it.message), h("small", it.where));
  return h(".pane", mistakes.map(row), notices.map((notice) => h("p.notice", notice)), !mistakes.length && h("p.notice", icon("check"), "No problems."));
}

function goTo(mistake) {
  const wire = state.drawing.wires.find((it) => it.place && it.place === mistake.place);
  const name = wire?.connection.target ?? state.drawing.boxes.find((box) => mistakesOfBox(box).includes(mistake))?.name;
  if (boxNamed(name)) {
    choose(wire ? [] : [name], wire ? wireId(wire) : null);
    return reveal(name);
  }
  update({ dock: "Text" });
  drawNow();
  const editor = document.querySelector(".dock textarea");
  const lines = editor.value.split("\n").slice(0, mistake.line ?? 1);
  const end = lines.join("\n").length;
  editor.setSelectionRange(end - lines.at(-1).length, end);
  editor.focus();
}

function log() {
  if (!state.job) return h(".pane", h("p.notice", "Run or deploy, and the log appears here."));
  const props = {
    role: "log",
    onscroll: ({ target }) => (followsLog = target.scrollTop + target.clientHeight > target.scrollHeight - 24),
    shown(element) {
      if (followsLog && element.lines !== state.log) element.scrollTop = element.scrollHeight;
      element.lines = state.log;
    },
  };
  return h("pre.pane.log", props, h("b", `$ ${state.job.title}\n`), state.log.join("\n"));
}

function text() {
  // A text area knows only \n.
  const newline = /\r\n/.test(state.text) ? "\r\n" : "\n";
  const onchange = (event) => retype(event.target.value.replaceAll("\n", newline));
  const props = { "aria-label": `Text of ${state.file}`, spellcheck: "false", wrap: "off", value: state.text, onchange };
  return h("textarea.pane.code", { ...props, readonly: state.drawing.kind !== "solution" });
}
