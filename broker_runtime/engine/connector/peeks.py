"""`compose peek`: its wish is a file beside the status, and the packets that members then report go into another.

Neither is stored with the state, and both go once nobody asks any more.
"""

import re
import time
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, json

from broker_runtime.engine.connector.records import Status
from broker_runtime.engine.connector.store import STATUS
from broker_runtime.engine.wire.control import Peeked
from broker_runtime.errors import RunError
from broker_runtime.system.files import read_record, write_atomically

LOOK_EVERY = 0.25  # seconds
FORGOTTEN_AFTER = 20.0  # asking a cluster takes some seconds
GATHERED_FOR = 0.5
ENDED = b"ended"


class Wish(Struct, frozen=True):
    component: str
    port: str


class Peeks:
    """The connector's side."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._looked_at = folder, 0.0
        self._wishes: dict[Path, Wish] = {}

    def due(self) -> set[Wish]:
        """Those of which to remind the members now."""
        if time.monotonic() < self._looked_at + LOOK_EVERY:
            return set()
        self._looked_at, self._wishes = time.monotonic(), {}
        for file in self._folder.glob("peek-*.json"):
            with suppress(OSError):
                if time.time() > file.stat().st_mtime + FORGOTTEN_AFTER:
                    _remove(file)
                elif wish := read_record(file, Wish):
                    self._wishes[file] = wish
        return set(self._wishes.values())

    def note(self, component: str, peeked: Peeked) -> None:
        for file, wish in self._wishes.items():
            if wish == Wish(component, peeked.port) and file.exists():
                with suppress(OSError), file.with_suffix(".seen").open("ab") as seen:
                    seen.write(json.encode(peeked) + b"\n")


def take_peeked(folder: Path, id: str, *wish: str) -> bytes:
    """What has passed since the last call, one `Peeked` a line. With no wish, it is the last call."""
    if not re.fullmatch(r"\w+", id):
        raise RunError(f"{id!r} is no id of a peek.")
    file = folder / f"peek-{id}.json"
    if not wish:
        _remove(file)
        return b""
    status = read_record(folder / STATUS, Status)
    if not status or status.verdict or time.time() > status.updated + FORGOTTEN_AFTER:
        return ENDED
    write_atomically(file, json.encode(Wish(*wish)))
    with suppress(FileNotFoundError):
        file.with_suffix(".seen").replace(file.with_suffix(".taken"))
    time.sleep(GATHERED_FOR)  # in which the connector also ends a write that it had begun
    with suppress(FileNotFoundError):
        seen = file.with_suffix(".taken").read_bytes()
        file.with_suffix(".taken").unlink()
        return seen
    return b""


def _remove(file: Path) -> None:
    for suffix in (".json", ".seen", ".taken"):
        file.with_suffix(suffix).unlink(missing_ok=True)
