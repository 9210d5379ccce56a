"""The options of the ready-made bricks. Validation, the JSON Schema and the studio's forms read these."""

import math
import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

from broker_runtime.api.plugin import Settings
from broker_runtime.builtin.bricks.aggregates import FUNCTIONS
from broker_runtime.units import Duration

MOST_PANES = 100_000
MICROS = 1_000_000
DURATIONS = ("size", "slide", "offset", "gap", "within", "expire_after")

Name = Annotated[str, Meta(min_length=1)]
Key = Annotated[Name | list[Name], Meta(description="The field or fields that group packets; dots reach into records.")]
Count = Annotated[int, Meta(ge=1)]
HELD = Meta(description="The most packets that may wait for a partner in one replica.")
Formula = Annotated[
    str,
    Meta(
        pattern=rf"^(count|({'|'.join(FUNCTIONS)})\(.+\))$",
        extra={"wanted": f'"count", or one of {", ".join(FUNCTIONS)} with a field, such as "mean(value)"'},
    ),
]


def micros(seconds: float) -> int:
    return round(seconds * MICROS)


def names(key: str | list[str]) -> list[str]:
    return [key] if isinstance(key, str) else key


def parts_of(formula: str) -> tuple[str, str]:
    """Its function, and its field, which plain "count" lacks."""
    function, field = re.findall(r"^(\w+)(?:\((.+)\))?$", formula)[0]
    return function, field.strip()


class Wiring(Struct, kw_only=True, omit_defaults=True):
    """What a ready-made brick knows of its connections. The plan derives it, as the setting `wiring`."""

    inputs: list[str] = []  # ports, in the order of the connections
    outputs: list[str] | None = None  # connected ports; None outside a solution
    times: dict[str, str] = {}  # by input port, the field that carries time
    after_window: bool = False  # a packet's time is the end of a window, which is not part of that window
    reference: bool = False  # the right side of a join is read first
    optional: list[str] = []  # source fields that a mapper's receiver can do without
    endless: bool = False
    in_step: bool = False  # each of a collator's inputs stems from a copy of the same packets


class WindowOptions(Settings, kw_only=True, frozen=True):
    key: Key = []
    aggregates: Annotated[
        dict[Name, Formula], Meta(description='The fields of a result, such as {"average": "mean(value)"}.')
    ] = {}
    time: Annotated[Name | None, Meta(description='The field that carries time, if not that of "event_time".')] = None

    def __post_init__(self) -> None:
        fields = [*names(self.key), "start", "end", *self.formulas]
        for name in fields:
            if fields.count(name) > 1:
                raise ValueError(f'A result has its key, "start", "end" and its aggregates, and "{name}" twice.')
        for name in ("size", "slide", "gap"):
            if micros(getattr(self, name, 1)) <= 0:
                raise ValueError(f'"{name}" must be a duration above zero, such as "1m".')

    @property
    def formulas(self) -> dict[str, str]:
        return self.aggregates or {"count": "count"}


class TumblingOptions(WindowOptions, kw_only=True, frozen=True):
    size: Annotated[Duration, Meta(description='The length of a window, such as "1m".')]
    offset: Annotated[Duration | None, Meta(description="Shifts the windows from midnight UTC, 1 January 1970.")] = None


class SlidingOptions(TumblingOptions, kw_only=True, frozen=True):
    slide: Annotated[Duration, Meta(description="The time from the start of one window to that of the next.")]

    def __post_init__(self) -> None:
        super().__post_init__()
        size, slide = micros(self.size), micros(self.slide)
        if slide > size:
            raise ValueError('Packets between two windows would be lost. Make "slide" no longer than "size".')
        if size // math.gcd(size, slide) > MOST_PANES:
            raise ValueError(f'Choose a "slide" that divides "size" into at most {MOST_PANES:,} equal parts.')


class SessionOptions(WindowOptions, kw_only=True, frozen=True):
    gap: Annotated[Duration, Meta(description="The silence that ends a key's session.")]


class JoinOptions(Settings, kw_only=True, frozen=True):
    key: Key
    right_key: Annotated[Name | list[Name], Meta(description="The key on the right, if it has other names.")] = []
    how: Annotated[
        Literal["inner", "left", "outer"], Meta(description="Which packets are passed on even without a partner.")
    ] = "inner"
    within: Annotated[Duration | None, Meta(description="How far apart in event time partners may be.")] = None
    max_held: Annotated[Count | None, HELD] = None

    def __post_init__(self) -> None:
        if not self.key or len(names(self.right_key or self.key)) != len(names(self.key)):
            raise ValueError('Name at least one field in "key", and just as many in any "right_key".')


class DistinctOptions(Settings, kw_only=True, frozen=True):
    key: Key
    expire_after: Annotated[Duration | None, Meta(description="The silence after which a key counts as new.")] = None

    def __post_init__(self) -> None:
        if not self.key:
            raise ValueError('Name at least one field in "key".')
        if self.expire_after is not None and self.expire_after <= 0:
            raise ValueError('"expire_after" must be a duration above zero, such as "1h".')


class SplitterOptions(Settings, kw_only=True, frozen=True):
    fields: Annotated[
        dict[Name, list[Name]], Meta(description="By port, the fields that it gets. Any other port gets all.")
    ] = {}
    by: Annotated[Name | None, Meta(description="Send each packet only to the port that this field names.")] = None


class CollatorOptions(Settings, kw_only=True, frozen=True):
    key: Key = []
    into: Annotated[Name | None, Meta(description="Put the packets, as an array, in this field.")] = None
    fields: Annotated[
        dict[Name, Name], Meta(description='The fields of a result, such as {"price": "model.value"}.')
    ] = {}
    max_held: Annotated[Count, HELD] = 1_000_000

    def __post_init__(self) -> None:
        if self.into and self.fields:
            raise ValueError('"into" makes an array, and "fields" merges field by field. Remove one.')


class MapperOptions(Settings, kw_only=True, frozen=True):
    mapping: Annotated[
        dict[Name, Name], Meta(min_length=1, description="Source fields by target field; others keep their names.")
    ]
