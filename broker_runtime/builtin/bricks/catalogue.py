"""The one table of the ready-made bricks."""

from dataclasses import dataclass

from broker_runtime.api.plugin import Settings
from broker_runtime.builtin.bricks import options
from broker_runtime.engine.step.loading import Entry


@dataclass(frozen=True)
class ReadyMade:
    description: str
    options: type[Settings]
    entry: Entry
    inputs: tuple[str, ...] = ()  # the input ports that it needs; with none, any will do
    ports: tuple[str, ...] = ()  # output ports beside the default one
    has_keyed_state: bool = False


def _entry(module: str, name: str) -> Entry:
    return Entry(f"broker_runtime.builtin.bricks.{module}", name)


READY_MADE = {
    "tumbling-window": ReadyMade(
        "Aggregates each key's packets over windows of event time that follow one another.",
        options.TumblingOptions,
        _entry("windows", "TumblingWindow"),
        ports=("late",),
        has_keyed_state=True,
    ),
    "sliding-window": ReadyMade(
        "Aggregates each key's packets over windows of event time that overlap.",
        options.SlidingOptions,
        _entry("sliding", "SlidingWindow"),
        ports=("late",),
        has_keyed_state=True,
    ),
    "session-window": ReadyMade(
        "Aggregates each key's packets until that key falls silent.",
        options.SessionOptions,
        _entry("sessions", "SessionWindow"),
        ports=("late",),
        has_keyed_state=True,
    ),
    "join": ReadyMade(
        "Pairs the packets of two inputs that have the same key.",
        options.JoinOptions,
        _entry("join", "Join"),
        inputs=("left", "right"),
        ports=("unmatched", "late"),
        has_keyed_state=True,
    ),
    "distinct": ReadyMade(
        "Passes on the first packet with each key, and drops the others.",
        options.DistinctOptions,
        _entry("distinct", "Distinct"),
        has_keyed_state=True,
    ),
    "splitter": ReadyMade(
        "Gives each port a copy of a packet or some of its fields, or picks a port by a field.",
        options.SplitterOptions,
        _entry("splitter", "Splitter"),
    ),
    "collator": ReadyMade(
        "Takes one packet from each input, and makes them an array or merges their fields.",
        options.CollatorOptions,
        _entry("collator", "Collator"),
        ports=("unmatched",),
        has_keyed_state=True,
    ),
    "mapper": ReadyMade(
        "Renames fields, and moves them into or out of nested records.",
        options.MapperOptions,
        _entry("mapper", "Mapper"),
    ),
}
