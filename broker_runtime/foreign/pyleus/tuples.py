"""Tuples, and how they are traced to the spout tuples that they stem from."""

from typing import Any, NamedTuple

import msgspec

ROOTS = "__roots"  # the key under which they travel, between Pyleus components alone
TRACED = ":traced"  # ends the name of the port that serves a stream's bolts, where it has other receivers too
TASK_BITS = 44  # a root is its spout's task, and below that a serial number


class StormTuple(NamedTuple):
    id: Any  # a serial number; for a traced tuple, that and its roots
    comp: str
    stream: str
    task: int
    values: Any


class Note(msgspec.Struct):
    """What a bolt adds to a checkpoint."""

    failed: list[int]
    held: list[int]  # neither acked nor failed yet


def roots_of(tup: StormTuple) -> tuple[int, ...]:
    return tup.id[1] if tup.id.__class__ is tuple else ()


def is_tick(tup: StormTuple) -> bool:
    return tup.comp == "__system" and tup.stream == "__tick"


def is_heartbeat(tup: StormTuple) -> bool:
    return tup.task == -1 and tup.stream == "__heartbeat"
