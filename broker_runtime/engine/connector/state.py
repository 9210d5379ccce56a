"""All that outlasts a connector, wherever the solution's `state` puts it."""

import pkgutil
from pathlib import Path

from msgspec import Struct

from broker_runtime.api.plugin import Context
from broker_runtime.data.blueprint import CHOSEN_STATE, Blueprint
from broker_runtime.data.letter_files import LetterFiles
from broker_runtime.engine.connector.letter_box import FileLetterBox
from broker_runtime.engine.connector.parts import PartFiles, Parts
from broker_runtime.engine.connector.records import Run
from broker_runtime.engine.connector.store import Store
from broker_runtime.engine.connector.world import LetterBox
from broker_runtime.engine.placement import Placement
from broker_runtime.errors import RunError

REPLAY = "replay"  # a replay has records of its own, as it must leave an endless run's as they are
_IN_A_BUCKET = "broker_runtime.builtin.state.opening:open_state"
_LAST_PLACE = "place"


class State(Struct, frozen=True):
    place: str  # as the solution names it; empty by default
    store: Store
    parts: Parts
    letters: LetterBox


def open_state(blueprint: Blueprint, placement: Placement, context: Context) -> State:
    if blueprint.state_is_remote:
        state: State = pkgutil.resolve_name(_IN_A_BUCKET)(blueprint, placement, context)
        return state
    chosen = Path(placement.root, Path(blueprint.state).expanduser()) if placement.root else Path(CHOSEN_STATE)
    folder = chosen if blueprint.state else Path(placement.state)
    letters = FileLetterBox(LetterFiles(Path(placement.dead_letters), placement.solution), blueprint, placement.replay)
    return State(blueprint.state, Store(folder), PartFiles(folder / REPLAY if placement.replay else folder), letters)


def note_place(state: State, local: Store, matters: bool) -> None:
    """Where it `matters`, a run that has lost its state by an edit must not take all of its input again."""
    before = (local.backend.read_note(_LAST_PLACE) or b"").decode()
    if before == state.place:
        return
    if matters and (before or local.load(Run).run_id) and not state.store.load(Run).run_id:
        old, new = (it or "the folder .composer" for it in (before, state.place))
        raise RunError(
            f'Its state lies in {old}, and "state" now puts it in {new}, which has none. '
            "Undo that change, or start with --fresh to begin anew there."
        )
    local.backend.write_note(_LAST_PLACE, state.place.encode())
