"""Answers the operating commands, from where the connector runs or would run: in its container, or on this machine."""

import sys
import time
from pathlib import Path

import msgspec

from broker_runtime.api.plugin import Context
from broker_runtime.data.blueprint import CONNECTOR, Blueprint, read_blueprint
from broker_runtime.engine.connector.history import read_history
from broker_runtime.engine.connector.peeks import take_peeked
from broker_runtime.engine.connector.records import Checkpoint, Run, Status
from broker_runtime.engine.connector.state import open_state
from broker_runtime.engine.connector.store import STATUS, STOP, Folder
from broker_runtime.engine.placement import Placement
from broker_runtime.errors import RunError
from broker_runtime.system.files import read_record
from broker_runtime.system.process import leave
from broker_runtime.system.wording import quoted, suggestion

PATIENCE = 5.0  # for a store that is away


class LastRun(msgspec.Struct):
    """What decides whether dead letters can be fed in again."""

    ended_cleanly: bool
    saved: dict[str, list[str]]  # the names in each brick's state, by member
    letters: dict[str, bool]  # by component that has any, whether one can be fed in


def answer(blueprint: Blueprint, placement: Placement, verb: str = "status", *words: str) -> bytes:
    local = Folder(Path(placement.state))
    if verb == "peek":
        return take_peeked(Path(placement.state), *words)
    if verb == "stop":
        return _stop(Path(placement.state))
    if verb == "status" and not placement.root and (status := local.read_note(STATUS)):
        return status
    state = open_state(blueprint, msgspec.structs.replace(placement, patience=PATIENCE), Context(CONNECTOR))
    if verb == "status":
        return state.store.backend.read_note(STATUS) or b""
    if verb == "history":
        return msgspec.json.encode(read_history(state.store))
    known = [node.name for node in blueprint.nodes]
    letters = {name: state.letters.read(name) for name in words or known}
    for name in (name for name, own in letters.items() if not own and name not in known):
        raise RunError(f"There is no component {quoted(name)}.{suggestion(name, known)}")
    if verb == "letters":
        return msgspec.json.Encoder().encode_lines([letter for own in letters.values() for letter in own])
    run, checkpoint = state.store.load(Run), state.store.load(Checkpoint)
    cleanly = bool(run.verdict and checkpoint.publish and run.published == checkpoint.number)
    fed = {name: any(letter.port for letter in own) for name, own in letters.items() if own}
    return msgspec.json.encode(LastRun(cleanly, checkpoint.saved, fed))


def _stop(folder: Path) -> bytes:
    """The status with its verdict; nothing where no connector runs."""
    if Folder(folder).lock(wait=False):
        return b""
    while not ((status := read_record(folder / STATUS, Status)) and status.verdict):
        (folder / STOP).touch()
        time.sleep(0.1)
    return msgspec.json.encode(status)


if __name__ == "__main__":
    try:
        where = Placement.from_environment()
        sys.stdout.buffer.write(answer(read_blueprint(Path(where.blueprint)), where, *sys.argv[1:]))
    except (RunError, OSError) as error:
        print(error, file=sys.stderr)
        leave(1)
    leave(0)
