// The parts of the properties panel that only tell: counts, sample packets, dead letters and types.

import { h } from "./dom.js";
import { flowOn, shownRun } from "./running.js";
import { call } from "./server.js";
import { complain, own, state, update } from "./state.js";
import { brief, counted, percent, section, timeBar, whole } from "./widgets.js";

const figure = (label, text) => h(".figure", h("b", text), h("small", label));
const facts = (pairs) => h("dl.facts", pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]));
export const moment = (seconds) => seconds && new Date(seconds * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function activityOf(box) {
  if (box.kind === "application") return application(box, own(shownRun()?.applications, box.name));
  const counts = own(shownRun()?.components, box.name);
  if (!counts) return null;
  const figures = [
    box.kind !== "broker" && figure("received", brief(counts.received)),
    box.kind !== "sink" && figure("sent", brief(counts.sent)),
    figure("set aside", brief(counts.set_aside)),
    counts.cached > 0 && figure("from cache", brief(counts.cached)),
    counts.restarts > 0 && figure("restarts", whole(counts.restarts)),
  ];
  return [section("This run", h(".figures", figures)), counts.load && time(counts), counts.set_aside > 0 && deadLetters(box.name, counts.set_aside)];
}

function time({ load, each, notes }) {
  const shares = ["busy", "waiting", "blocked"].map((it) => figure(it, percent(load[it])));
  return section(each ? `Its time: ${each} a packet` : "Its time", timeBar(load), h(".figures", shares), notes.map((it) => h("p.hint", it)));
}

export function trafficOn(wire) {
  const flow = flowOn(wire);
  if (!flow) return null;
  const live = flow.rate != null && [figure("a second", brief(flow.rate)), figure("waiting", brief(flow.backlog))];
  const samples = flow.samples?.toReversed().map((sample) => h("pre.packet", sample));
  const none = samples ? "None yet." : "Packets are sampled only in a local run that the studio starts.";
  return [
    section("This run", h(".figures", figure("packets", brief(flow.count)), live)),
    section("Latest packets", samples?.length ? samples : h("p.hint", none)),
  ];
}

export function packetFields(title, type) {
  const row = (it) => h("tr", h("td.tag", it.tag), h("td", h("code", it.name)), h("td.type", it.type));
  return type && section(`${title} ${type.name}`, type.fields.length > 0 && h("table.plain", h("tbody", type.fields.map(row))));
}

function deadLetters(component, count) {
  // The file is written at checkpoints, so it is read again with each status until it has caught up.
  const { launch, updated } = state.run;
  const settled = state.letters?.found?.length >= Math.min(count, 50);
  const isSame = state.letters?.component === component && state.letters.launch === launch;
  if (!isSame || !(settled || state.letters.updated === updated)) {
    const letters = (state.letters = { component, launch, updated, found: isSame ? state.letters.found : [] });
    call("letters", { component }).then((found) => state.letters === letters && update({ letters: { ...letters, found } }), complain);
  }
  const { found } = state.letters;
  const alike = ([cause, letters]) =>
    h(
      ".letter",
      h("strong", cause),
      letters[0].traceback && h("details", h("summary", "Traceback"), h("pre.packet", letters[0].traceback)),
      letters.map((it) => [it.where && h("small", it.where), h("pre.packet", it.payload)]),
    );
  const causes = [...Map.groupBy(found, (it) => it.cause)];
  const shown = found.length < count ? `The first ${found.length} of ${whole(count)}` : counted(count, "packet");
  return section("Dead letters", h("p.hint", `${shown}, from ${component}.jsonl under dead-letters/.`), h(".letters", causes.map(alike)));
}

function application(box, record) {
  const times = record && [["started", moment(record.started)], ["ended", moment(record.ended)], ["next run", moment(record.due)], ["note", record.detail]];
  return [
    record && section("State", h(".figures", figure("state", record.state), figure("runs", whole(record.runs)), figure("failures", whole(record.failures))), facts(times)),
    section("Application", facts(Object.entries(box.keys))),
  ];
}
