"""Past runs, one entry for each start."""

from contextlib import suppress

import msgspec

from broker_runtime.engine.connector.records import Status
from broker_runtime.engine.connector.store import Store

HISTORY = "history.json"
MOST_ENTRIES = 200


class Entry(msgspec.Struct, kw_only=True):
    run_id: str  # a start that resumes a run has that run's
    launch: str
    replay: bool = False
    started: float
    ended: float | None = None
    outcome: str = ""  # none while it runs, or if it was interrupted
    message: str = ""
    components: dict[str, dict[str, int]] = {}  # as `Status.totals`
    restarts: int = 0


class History(msgspec.Struct):
    entries: list[Entry] = []
    format_version: int = 1


def read_history(store: Store) -> History:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(store.backend.read_note(HISTORY) or b"{}", type=History)
    return History()


def note_in_history(store: Store, entry: Entry, status: Status) -> None:
    """A connector that is started again goes on with its entry, and the same refusal stands only once."""
    entries = read_history(store).entries
    if verdict := status.verdict:
        entry.ended, entry.outcome, entry.message = verdict.at, verdict.outcome, verdict.message
    entry.components = {} if entry.outcome == "refused" else status.totals
    entry.restarts = status.connector_restarts + sum(member.restarts for member in status.members.values())
    if entries and (last := entries[-1]).launch == entry.launch:
        if (last.run_id == entry.run_id and not last.outcome) or (last.ended and last.ended == entry.ended):
            entry.started = entries.pop().started
        elif (last.outcome, last.message) == ("refused", entry.message):
            entries.pop()
    store.backend.write_note(HISTORY, msgspec.json.encode(History([*entries, entry][-MOST_ENTRIES:])))
