"""`--forget`: an endless run goes on without the state of some components."""

from collections.abc import Collection
from typing import TypeVar

from msgspec.structs import replace

from broker_runtime.data.blueprint import Blueprint
from broker_runtime.engine.connector.records import Checkpoint, Run
from broker_runtime.engine.connector.resumption import sharing_of
from broker_runtime.errors import RunError
from broker_runtime.system.wording import did_you_mean

T = TypeVar("T")


def forgetting(
    names: Collection[str], run: Run, checkpoint: Checkpoint, blueprint: Blueprint
) -> tuple[Run, Checkpoint]:
    """Raises RunError for a name that cannot be forgotten."""
    now = sharing_of(blueprint)
    for name in names:
        if name not in now and name not in checkpoint.sharing:
            raise RunError(f'--forget: there is no component "{name}". {did_you_mean(name, list(now))}'.strip())
        if name in now and blueprint.node(name).kind == "sink":
            raise RunError(f"--forget: {name} is a sink, and needs its state to write each packet once. Rename it.")
    if not run.endless:
        # The rest of a finite run would give another result than a whole one.
        return replace(run, resumable=run.resumable and checkpoint.final), checkpoint
    states, saved = without(names, checkpoint.states), without(names, checkpoint.saved)
    sharing, keyed = without(names, checkpoint.sharing), without(names, checkpoint.keyed)
    marks = without(names, checkpoint.marks)
    return run, replace(checkpoint, states=states, saved=saved, sharing=sharing, keyed=keyed, marks=marks)


def without(names: Collection[str], by_member: dict[str, T]) -> dict[str, T]:
    return {member: value for member, value in by_member.items() if member.partition(".")[0] not in names}
