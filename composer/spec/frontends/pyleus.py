"""A Pyleus topology file."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from broker_runtime.api.brick import DEFAULT_STREAM
from broker_runtime.api.plugin import Settings
from broker_runtime.foreign.pyleus.host import CONF, LOGGING_CONFIG, SPOUT_WAIT, TIMEOUT
from broker_runtime.system.wording import quoted, suggestion
from composer.spec.declared import Converter
from composer.spec.document import Document, Location
from composer.spec.frontends.translation import Translation
from composer.spec.own_files import files_under

Positive = Annotated[float, Meta(gt=0)]
Many = Annotated[int, Meta(ge=1)]

_GROUPINGS = {
    "shuffle_grouping": "shuffle",
    "local_or_shuffle_grouping": "shuffle",
    "none_grouping": "shuffle",
    "global_grouping": "global",
    "all_grouping": "all",
    "fields_grouping": "fields",
}
_BACKPRESSURE = "A slow bolt slows its senders by itself."
_NEAREST = {
    "workers": "Each task is a process of its own.",
    "ackers": "Checkpoints do their work.",
    "max_spout_pending": _BACKPRESSURE,
    "max_shellbolt_pending": _BACKPRESSURE,
    "max_shellbot_pending": _BACKPRESSURE,
    "executor_receive_buffer_size": _BACKPRESSURE,
    "executor_send_buffer_size": _BACKPRESSURE,
    "transfer_buffer_size": _BACKPRESSURE,
    "topology_debug": "`compose status` shows what each component receives and sends.",
    "worker_childopts_xmx": 'There is no JVM; a solution file has "resources".',
    "python_interpreter": 'Components run on the Python that runs Composer; a solution file has "python".',
    "serializer": "Tuples always travel as MessagePack.",
}


class _Topology(Settings, frozen=True):
    name: str
    topology: list[Any]
    message_timeout_secs: Positive | None = None
    sleep_spout_wait_strategy_time_ms: Annotated[float, Meta(ge=0)] | None = None
    requirements_filename: str | None = None
    logging_config: str | None = None
    logging_conf: str | None = None  # as Pyleus's manual spells it


class _Component(Settings, frozen=True):
    name: str
    module: str = ""
    type: Literal["python", "kafka"] = "python"
    parallelism_hint: Many | None = None
    tasks: Many | None = None
    tick_freq_secs: Positive | None = None
    options: dict[str, Any] | None = None
    groupings: list[Any] = []
    output_fields: Any = None  # Pyleus, too, takes them from the class


class _Grouping(Settings, frozen=True):
    component: str
    stream: str = DEFAULT_STREAM
    fields: list[str] = []


def translate(file: Path, document: Document) -> Translation:
    out, known = Translation(file, document), _Topology.__struct_fields__
    for key in (key for key in document.value if key not in known):
        nearest = f" {_NEAREST[key]}" if key in _NEAREST else suggestion(key, [*known, *_NEAREST], "Pyleus has")
        out.notice(out.at / key, f"This has no effect here.{nearest}")
    values = {key: value for key, value in document.value.items() if key in known}
    if not (topology := Converter(out.mistakes).struct(_Topology, values, out.at, "a topology")):
        return out
    out.value["name"] = topology.name
    out.point(("name",), out.at / "name")
    shared, resources = _shared_keys(topology, file.parent), _Resources(file)
    for index, entry in enumerate(topology.topology):
        if not (kind := _only_key(entry, ("spout", "bolt"), out.at / "topology" / index, out)):
            continue
        at = out.at / "topology" / index / kind
        if component := Converter(out.mistakes).struct(_Component, entry[kind], at, f"a {kind}"):
            keys = shared | {"include": [*shared["include"], *resources.named_by(component)] or None}
            _add_component(out, kind, component, keys, at)
    return out


def _shared_keys(topology: _Topology, root: Path) -> dict[str, Any]:
    conf = {TIMEOUT: topology.message_timeout_secs, SPOUT_WAIT: topology.sleep_spout_wait_strategy_time_ms}
    conf = {key: value for key, value in conf.items() if value is not None}
    usual = "pyleus_logging.conf" * (root / "pyleus_logging.conf").is_file()
    logging = topology.logging_config or topology.logging_conf or usual
    env = {CONF: json.dumps(conf) if conf else "", LOGGING_CONFIG: logging}
    requirements = topology.requirements_filename
    return {
        "env": {name: value for name, value in env.items() if value},
        "include": [logging] if logging else [],
        "requirements": [] if requirements == "none" else requirements,
    }


def _add_component(out: Translation, kind: str, component: _Component, shared: dict[str, Any], at: Location) -> None:
    replicas = component.tasks or component.parallelism_hint
    if component.type == "kafka":
        return _add_kafka_spout(out, component, at)
    if not component.module or (kind == "bolt") != bool(component.groupings):
        needs = '"module" and "groupings"' if kind == "bolt" else '"module", and takes no "groupings"'
        return out.refuse(at, f"A {kind} needs {needs}.")
    keys = {"brick": component.module, "options": component.options, "replicas": replicas, **shared}
    keys |= {"live": True} if kind == "spout" else {"tick": component.tick_freq_secs}
    if kind == "spout" and component.tick_freq_secs:
        out.notice(at / "tick_freq_secs", "A spout gets no ticks. Look at the clock in next_tuple.")
    out.component(component.name, keys, at, brick=at / "module", options=at / "options")
    for index, grouping in enumerate(component.groupings):
        _add_grouping(out, component.name, grouping, at / "groupings" / index)


def _add_grouping(out: Translation, bolt: str, entry: Any, at: Location) -> None:
    if isinstance(entry, dict) and "direct_grouping" in entry:
        return out.refuse(at, "Composer has no direct grouping. Emit a key, and use a fields_grouping on it.")
    if not (kind := _only_key(entry, tuple(_GROUPINGS), at, out)):
        return
    given = entry[kind] if isinstance(entry[kind], dict) else {"component": entry[kind]}
    if not (grouping := Converter(out.mistakes).struct(_Grouping, given, at / kind, f"a {kind}")):
        return
    if (kind == "fields_grouping") != bool(grouping.fields):
        return out.refuse(at / kind, 'A fields_grouping needs "component" and "fields", and no other takes "fields".')
    # A bolt learns a tuple's component and stream from the port that it comes in by.
    source = grouping.component + f".{grouping.stream}" * (grouping.stream != DEFAULT_STREAM)
    how = {"fields": grouping.fields} if grouping.fields else _GROUPINGS[kind]
    out.connection({"from": source, "to": f"{bolt}.{source}", "grouping": how}, at)


def _add_kafka_spout(out: Translation, spout: _Component, at: Location) -> None:
    options = spout.options or {}
    keys = {
        "broker": "kafka",
        "servers": "${KAFKA_SERVERS}",
        "topic": options.get("topic"),
        "group": options.get("consumer_id"),
        "start": "earliest" if options.get("from_start") else "latest",
        "format": "bytes" if options.get("binary_data") else "text",
        "mapping": {"message": "value"},
    }
    if (spout.tasks or spout.parallelism_hint or 1) > 1:
        out.notice(at, "One process reads all of the topic's partitions.")
    out.component(spout.name, keys, at)
    out.notice(
        at / "options" / "zk_hosts",
        "Composer does not read ZooKeeper, for brokers or for offsets. Set KAFKA_SERVERS to HOST:PORT of some brokers; "
        "reading goes on from the offsets of the consumer group that consumer_id names.",
    )
    if "start_offset_time" in options:
        out.notice(at / "options" / "start_offset_time", "This has no effect here. Reset the group's offsets in Kafka.")


def _only_key(entry: Any, choices: tuple[str, ...], at: Location, out: Translation) -> str | None:
    if not isinstance(entry, dict) or len(entry) != 1:
        out.refuse(at, f"Expected one key, such as {choices[0]}, with the rest indented below it.")
    elif (key := str(next(iter(entry)))) not in choices:
        out.refuse(at, f"{quoted(key)} does not belong here.{suggestion(key, choices)}")
    else:
        return key
    return None


class _Resources:
    """Pyleus packs the whole folder. Here a component gets the files that its options or the code name."""

    def __init__(self, topology: Path) -> None:
        files = [file for file in files_under(topology.parent) if file != topology]
        self._code = b"\n".join(file.read_bytes() for file in files if file.suffix == ".py")
        self._others = sorted(str(file.relative_to(topology.parent)) for file in files if file.suffix != ".py")

    def named_by(self, component: _Component) -> list[str]:
        text = self._code + json.dumps(component.options, ensure_ascii=False).encode()
        return [
            path
            for path in self._others
            if any(f"{Path(path).name}{quote}".encode(errors="replace") in text for quote in "\"'")
        ]
