"""What a brick's place in its solution means for its keyed state."""

import os
from contextlib import suppress
from pathlib import Path

from broker_runtime.data.arrays import to_list
from broker_runtime.data.codec.keys import field_values
from broker_runtime.data.graph import carries_time, key_fields
from broker_runtime.data.times import seconds_of
from broker_runtime.engine.keyed.manifest import MEMORY, Keying, Share
from broker_runtime.engine.member.role import Assignment
from broker_runtime.engine.placement import WORKING_COPIES
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.errors import RunError
from broker_runtime.units import Size

MEMORY_VARIABLE = "COMPOSER_KEYED_MEMORY"
LEAST_MEMORY = 64 << 10


def keying_of(assignment: Assignment) -> Keying:
    blueprint, node, placement = assignment.blueprint, assignment.node, assignment.placement
    fields = key_fields(blueprint, node.name)
    home = "" if placement.replay else placement.state if placement.root else placement.scratch
    return Keying(
        share=Share.of(placement.replica, node.replicas) if fields or node.replicas == 1 else None,
        fields=fields,
        by_event_time=carries_time(blueprint, node.name),
        folder=Path(home, WORKING_COPIES, assignment.member) if home else None,
        memory=_memory(),
        endless=blueprint.endless,
    )


def latest_time(parcel: Parcel, fields: set[str]) -> float | None:
    """None where a packet does not say."""
    columns = parcel.columns() if parcel.columnar else {}
    latest = []
    for field in fields:
        values = to_list(columns[field]) if field in columns else field_values(parcel.encoded(), field)
        with suppress(ValueError):
            are_numbers = {int, float}.issuperset(map(type, values))
            latest.append(seconds_of(max(values))[0] if are_numbers else max(seconds_of(it)[0] for it in values))
    return float(max(latest)) if latest else None


def _memory() -> int:
    try:
        return max(LEAST_MEMORY, Size.parse(os.environ.get(MEMORY_VARIABLE) or MEMORY))
    except ValueError as error:
        raise RunError(f"{MEMORY_VARIABLE}: {error}.") from None
