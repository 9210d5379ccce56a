"""Packets as the rows of a table."""

from collections.abc import Callable, Collection, Iterable, Sequence
from operator import itemgetter
from typing import Any, TypeVar

from broker_runtime.api.plugin import Rejected

T = TypeVar("T")
R = TypeVar("R")

UNWRITABLE = (TypeError, ValueError, OverflowError, RecursionError)
UNFIT = (*UNWRITABLE, NotImplementedError)  # Arrow's errors derive from these


def as_record(packet: Any) -> dict[Any, Any]:
    return packet if isinstance(packet, dict) else {"value": packet}


def transpose(packets: list[Any], names: Sequence[str]) -> list[list[Any]]:
    """One list for each name. A missing field is None, and a field that is not in `names` raises ValueError."""
    try:
        if set(map(len, packets)) == {len(names)}:
            return [list(map(itemgetter(name), packets)) for name in names]
    except (LookupError, TypeError):
        pass
    records = list(map(as_record, packets))
    refuse_other_fields({name for record in records for name in record}, names)
    return [[record.get(name) for record in records] for name in names]


def refuse_other_fields(fields: Iterable[Any], names: Collection[str]) -> None:
    if others := sorted(str(field) for field in fields if field not in names):
        raise ValueError(
            f"there is no column for {', '.join(others)}; the columns are {', '.join(names)}. "
            'Add it to the table or, for a CSV file, to "columns"'
        )


def sift(
    items: list[T], attempt: Callable[[list[T]], R], errors: tuple[type[Exception], ...] = UNWRITABLE
) -> tuple[list[R], list[Rejected]]:
    """Run `attempt` on all items at once, and on halves where it fails, until the items to blame stand alone."""
    if not items:
        return [], []
    try:
        return [attempt(items)], []
    except errors as error:
        if len(items) == 1:
            return [], [Rejected(items[0], str(error))]
    middle = len(items) // 2
    first, second = sift(items[:middle], attempt, errors), sift(items[middle:], attempt, errors)
    return first[0] + second[0], first[1] + second[1]
