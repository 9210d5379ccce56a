"""How a run is doing, whoever started it, and what it has set aside."""

from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from broker_runtime.data.dead_letters import DeadLetter
from broker_runtime.engine.connector.holdups import in_words
from broker_runtime.engine.connector.records import Load, MemberStatus, Status
from broker_runtime.errors import RunError
from composer.books.status import book_status
from composer.errors import UsageError
from composer.spec.books import book_file
from composer.workflows.insight import bottleneck_notes, each, how_far, is_measured
from composer.workflows.status import stalled, state_of, stored_status

SHOWN_LETTERS = 50
SHOWN_SAMPLES = 5
LONGEST_PAYLOAD = 2000


def run_of(file: Path) -> dict[str, Any] | None:
    if book_file(file):
        with suppress(UsageError, RunError):
            book = book_status(file)
            return {"state": book.state, "applications": book.applications, "components": {}}
    if (status := stored_status(file)) is None:
        return None
    waits = stalled(status)
    components = {}
    for name, total in status.totals.items():
        members = {member: it for member, it in status.members.items() if it.component == name}
        components[name] = total | {
            "backlog": sum(it.beat.backlog for it in members.values()),
            "restarts": sum(it.restarts for it in members.values()),
            "stalled": max(waits.get(member, 0) for member in members),
            "ports": _ports(list(members.values())),
            "replicas": len(members),
            "cached": sum(it.beat.counts.cached for it in members.values()),
            **_insight(status, name),
        }
    run = {"state": state_of(status), "launch": status.launch, "updated": status.updated, "components": components}
    return run | {"done": status.done, "how_far": how_far(status)}


def first_letters(path: Path) -> list[dict[str, str]]:
    """The file may be large, and its last line half written."""
    letters = []
    with suppress(FileNotFoundError), path.open("rb") as lines:
        for line in islice(lines, SHOWN_LETTERS):
            with suppress(msgspec.DecodeError):
                letter = msgspec.json.decode(line, type=DeadLetter)
                payload = msgspec.json.format(msgspec.json.encode(letter.payload), indent=0).decode()[:LONGEST_PAYLOAD]
                letters.append(
                    {"payload": payload, "cause": letter.cause, "where": letter.where, "traceback": letter.traceback}
                )
    return letters


def _insight(status: Status, name: str) -> dict[str, Any]:
    load = status.loads.get(name, Load()) if is_measured(status) else Load()
    holdups = {member: held for member, held in status.holdups.items() if status.members[member].component == name}
    is_bottleneck = status.bottleneck == name and load != Load()
    return {
        "load": None if load == Load() else load,
        "each": each(load),
        "is_bottleneck": is_bottleneck,
        "holds_back": sorted({it for held in holdups.values() for it in held}),
        "notes": [*(bottleneck_notes(status) if is_bottleneck else ()), *(in_words(*it) for it in holdups.items())],
    }


def _ports(members: list[MemberStatus]) -> dict[str, dict[str, Any]]:
    ports: dict[str, dict[str, Any]] = {}
    for name, view in (pair for member in members for pair in member.beat.ports.items()):
        port = ports.setdefault(name, {"sent": 0, "backlog": Counter[str](), "samples": []})
        port["sent"] += view.sent
        port["backlog"].update(view.backlog)
        port["samples"] = [*port["samples"], *view.samples][-SHOWN_SAMPLES:]
    return ports
