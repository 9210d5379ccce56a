"""What a run is doing, or how it ended, in words."""

import os
import sys
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from broker_runtime.data.blueprint import CONNECTOR
from broker_runtime.engine.connector.records import STOPPED_UNFINISHED, MemberStatus, Status
from broker_runtime.engine.connector.store import STATUS
from broker_runtime.system.files import read_record
from broker_runtime.system.logs import json_line
from broker_runtime.system.wording import aligned
from composer.check.plan import Plan
from composer.folders import home_of, letters_of
from composer.workflows.insight import bottleneck_notes, holdup_notes, how_far, load_table, progress_bar
from composer.workflows.suggesting import group_notes

STALLED_AFTER = 5
SILENT_AFTER = 10.0  # a living connector writes its status every second


def stored_status(file: Path, launch: str | None = None) -> Status | None:
    status = read_record(home_of(file) / "state" / STATUS, Status)
    return status if status and launch in (None, status.launch) else None


def conclude(
    plan: Plan, status: Status | None, json_logs: bool = False, interrupted: bool = False, on: str = ""
) -> int:
    """Say how the run ended, here or `on` a cluster, and return its exit status."""
    if interrupted and not (status and status.verdict):
        text, exit_status = "Stopped at once; the next start goes on from the last checkpoint.", STOPPED_UNFINISHED
    elif status is None or status.verdict is None:
        text, exit_status = "The run ended without a verdict; its log above should say why.", 1
    else:
        counts = [] if status.verdict.outcome == "refused" else aligned(_count_rows(status), numbers=(1, 2, 3))
        cached = [node.name for node in plan.blueprint.nodes if node.cache and counts]
        text, exit_status = (
            "\n".join(
                [
                    *counts,
                    *(load_table(status) + group_notes(plan, status) if counts else ()),
                    *_cache_notes(status, cached),
                    *_ending(status, plan, on),
                ]
            ),
            status.exit_status,
        )
    level = "error" if exit_status in (1, 2) else "info"
    print(json_line(CONNECTOR, level, text) if json_logs else text, file=sys.stderr)
    return exit_status


def state_of(status: Status) -> str:
    if status.verdict:
        return status.verdict.outcome
    if time.time() > status.updated + SILENT_AFTER:
        return "interrupted"
    return "running" if status.phase == "running" else "starting"


def stalled(status: Status) -> dict[str, int]:
    """The seconds that each stalled member has been on one packet."""
    busy = {name: member.beat.busy_for for name, member in status.members.items()}
    return {name: seconds for name, seconds in busy.items() if seconds >= STALLED_AFTER and not status.verdict}


def progress_line(status: Status) -> str:
    if waiting := [name for name, member in status.members.items() if not member.ready]:
        return f"Waiting for {', '.join(waiting)} to set up."
    counts = ", ".join(f"{name} {max(total.values()):,}" for name, total in list(status.totals.items())[:8])
    unpublished = "" if status.endless else " Nothing is published until the run ends."
    done = f" ({how_far(status)})" if how_far(status) else ""
    notes = [*bottleneck_notes(status), *_stall_notes(status)]
    return " ".join([f"So far{done}: {counts}.{unpublished}", *notes])


def _saved(member: MemberStatus, name: str) -> str:
    table = member.keyed.get(name)
    return f"{name} ({table.keys:,} keys, {table.size:,} bytes)" if table else name


def status_table(status: Status) -> str:
    state = state_of(status)
    rows = [
        ["member", "state", "received", "sent", "per second", "backlog", "watermark", "set aside", "restarts", "saved"]
    ]
    for name, member in status.members.items():
        beat = member.beat
        first = name.partition(".")[2] in ("", "0")
        numbers = [beat.counts.received, beat.counts.sent, round(member.rate), beat.backlog]
        aside = f"{status.set_aside.get(member.component, 0):,}" if first else ""
        row = [name, _doing(member, state), *(f"{number:,}" for number in numbers), _watermark(beat.watermark)]
        rows.append([*row, aside, str(member.restarts), ", ".join(_saved(member, it) for it in member.saved)])
    ago = f"{time.time() - status.checkpoint_at:.0f} s ago" if status.checkpoint_at else "none yet"
    title = f"{status.name}: {state} ({'endless' if status.endless else 'finite'}); last checkpoint: {ago}"
    with_hits = dict.fromkeys(member.component for member in status.members.values() if member.beat.counts.cached)
    notes = (
        _cache_notes(status, with_hits)
        + _stall_notes(status)
        + holdup_notes(status)
        + ([status.verdict.message] if status.verdict and status.verdict.message else [])
    )
    if state == "starting" and (away := [name for name, member in status.members.items() if not member.present]):
        mend = "A container that was ended with `docker kill` needs `docker start`."
        notes.append(f"The run waits for {', '.join(away)}, and fails if that takes minutes. {mend}")
    if not status.endless and state != "finished":
        notes.append("Nothing is published until the run ends.")
    bar = [progress_bar(status)] if progress_bar(status) else []
    return "\n".join([title, *bar, *aligned(rows, numbers=range(2, 9)), *load_table(status), *notes])


def status_json(status: Status) -> str:
    extras = {"state": state_of(status), "stalled": stalled(status), "components": status.totals}
    return msgspec.json.format(msgspec.json.encode(extras | msgspec.to_builtins(status))).decode()


def _cache_notes(status: Status, components: Iterable[str]) -> list[str]:
    notes = []
    for name in components:
        counts = [member.beat.counts for member in status.members.values() if member.component == name]
        hits, received = sum(it.cached for it in counts), sum(it.received for it in counts)
        if hits or received:
            notes.append(f"{name} took {hits:,} of {max(hits, received):,} packets from its cache.")
    return notes


def _stall_notes(status: Status) -> list[str]:
    outages = {name: it.beat.outage for name, it in status.members.items() if it.beat.outage and not status.verdict}
    stalls = {name: seconds for name, seconds in stalled(status).items() if name not in outages}
    return [
        *([f"The connector waits for its store: {status.outage}."] if status.outage else []),
        *(f"{name} waits for its server: {outage.cause}." for name, outage in outages.items()),
        *(f"{name} is stalled: it has been on one packet for {seconds} s." for name, seconds in stalls.items()),
    ]


def _doing(member: MemberStatus, state: str) -> str:
    if member.beat.finished:
        return "finished"
    if state not in ("running", "starting"):
        return "-"
    if not member.ready:
        return "setting up" if member.present else "away"
    if member.beat.outage:
        return "waiting"
    return "stalled" if member.beat.busy_for >= STALLED_AFTER else "running"


def _watermark(seconds: float | None) -> str:
    if seconds is None:
        return ""
    plausible_date = 1e8 < seconds < 1e11
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}" if plausible_date else f"{seconds:g}"


def _count_rows(status: Status) -> list[list[str]]:
    rows = [[name, *(f"{count:,}" for count in total.values())] for name, total in status.totals.items()]
    return [["component", "received", "sent", "set aside"], *rows]


def _letters(plan: Plan, component: str, on: str) -> str:
    if on or plan.blueprint.state_is_remote:
        return f"`compose letters {plan.file.name} {component}{on and f' --on {on}'}`"
    return os.path.relpath(letters_of(plan.file, component, plan.blueprint.state), plan.root)


def _ending(status: Status, plan: Plan, on: str) -> list[str]:
    assert status.verdict
    outcome = status.verdict.outcome
    if outcome in ("failed", "refused"):
        return [f"The run {'failed' if outcome == 'failed' else 'did not start'}. {status.verdict.message}"]
    lines = [
        f"{name} set aside {count:,} packet{'s' * (count != 1)}: see {_letters(plan, name, on)}"
        for name, count in status.set_aside.items()
    ]
    if outcome == "finished":
        return [*lines, f"{status.name} finished."]
    goes_on = "" if plan.file.suffix == ".py" else "; the next start goes on with it"  # a driver may start anew
    lines.append(f"{status.name} is stopped{goes_on}.")
    if not status.endless:
        lines.append("It is finite, so it has published nothing yet.")
        lines += [
            f"{name} keeps what it has staged in {m.beat.staged_at}"
            for name, m in status.members.items()
            if m.beat.staged_at
        ]
        inlets = [
            node for node in plan.blueprint.nodes if node.kind == "brick" and not plan.blueprint.inputs(node.name)
        ]
        lines += [
            f"{node.name} starts over, as it does not call adapter.checkpoint(). "
            'If it never ends, mark it "live": true, and the run publishes as it goes.'
            for node in inlets
            if not (node.checkpoints or status.members[node.member(0)].beat.finished)
        ]
    return lines
