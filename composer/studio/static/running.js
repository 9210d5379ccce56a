// Starts and stops commands, and follows their logs, the run's counts and the file on disk.

import { inTurn, open, save, validate } from "./draft.js";
import { call } from "./server.js";
import { complain, isBook, own, state, update } from "./state.js";

const KEPT_LINES = 2000;
const RATE_SAMPLES = 4;
let history = []; // the latest statuses of one launch
let wake = () => {};
let starting = false;

export const isActive = () => ["starting", "running"].includes(state.run?.state);
export const isBusy = () => state.job?.running || isActive();

/** The counts of a run that has ended stay for as long as the text is that which ran. */
export const shownRun = () => (isActive() || isBook() || state.runText === state.text ? state.run : null);

export async function start(order) {
  if (starting) return;
  starting = true;
  try {
    if (!(await validate()) || !(await save())) return;
    await call("start", { order });
    update({ dock: "Log", runText: ["run", "up"].includes(order.command) ? state.text : null });
    wake();
  } catch (error) {
    complain(error);
  } finally {
    starting = false;
  }
}

export const stop = () => call("stop").then(() => wake(), complain);

export async function follow() {
  for (;;) {
    const woken = new Promise((resolve) => (wake = resolve));
    await look().catch((error) => update({ serverGone: error.gone }));
    await Promise.race([woken, new Promise((resolve) => setTimeout(resolve, isBusy() ? 400 : 1500))]);
  }
}

/** The packets on a connection so far and, while it runs, their rate and backlog. */
export function flowOn({ connection }) {
  const run = shownRun();
  const count = run && countOn(connection, run);
  if (count == null) return null;
  const sender = own(run.components, connection.source);
  const port = own(sender.ports, connection.source_port);
  const flow = { count, samples: port?.samples };
  if (run.state !== "running" || history.length < 2) return flow;
  const rate = Math.max(0, (count - countOn(connection, history[0])) / (run.updated - history[0].updated));
  return { ...flow, rate, backlog: own(port?.backlog, connection.target) ?? sender.backlog };
}

/** Totals outlast restarts and a port's own count does not, so that is the last resort. */
function countOn({ source, source_port, target, grouping }, { components }) {
  const [sender, receiver] = [own(components, source), own(components, target)];
  if (!sender || !receiver) return null;
  const all = state.drawing.wires.map((wire) => wire.connection);
  if (all.every((it) => it.source !== source || it.source_port === source_port)) return sender.sent;
  if (all.filter((it) => it.target === target).length === 1 && grouping !== "all") return receiver.received;
  return own(sender.ports, source_port)?.sent;
}

async function look() {
  const known = state.revision;
  const { job, run, revision } = await call("progress", { started: state.job?.started ?? 0, seen: state.job?.seen ?? 0 });
  const isNew = job?.started !== state.job?.started;
  const log = isNew || job?.lines.length ? [...(isNew ? [] : state.log), ...(job?.lines ?? [])].slice(-KEPT_LINES) : state.log;
  const outdated = ["run", "up"].includes(job?.command) && run?.updated < job.started;
  if (run?.updated !== history.at(-1)?.updated) {
    history = run?.state === "running" ? [...history.filter((it) => it.launch === run.launch), run].slice(-RATE_SAMPLES) : [];
  }
  update({ job, log, run: outdated ? null : run, serverGone: false });
  if (isActive()) update({ runText: state.saved });
  if (revision === known) return update({ changedOnDisk: false });
  await inTurn(() => state.revision === known && followDisk(revision));
}

function followDisk(revision) {
  if (!revision) return update({ revision }); // it was deleted, and Save writes it anew
  const field = document.activeElement;
  const typing = field.matches("input:not([type=search]), textarea") && field.value !== field.props.value;
  return state.text !== state.saved || state.dialog || typing ? update({ changedOnDisk: true }) : open();
}
