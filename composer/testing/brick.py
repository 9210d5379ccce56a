"""Runs one brick in the test's own process, so that debuggers and coverage see it."""

import importlib
import inspect
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.builtin.bricks.catalogue import READY_MADE
from broker_runtime.data.blueprint import Blueprint, Connection, Node
from broker_runtime.data.codec.batches import columns_of
from broker_runtime.data.codec.columns import to_rows
from broker_runtime.data.dead_letters import DeadLetter, dead_letter
from broker_runtime.engine.state.places import users_modules
from broker_runtime.engine.step.direct import DirectCaller, as_it_travels
from broker_runtime.engine.step.instance import Instance
from broker_runtime.engine.step.loading import Entry, load_brick
from broker_runtime.engine.step.results import hook_results
from broker_runtime.engine.step.shape import shape_of
from broker_runtime.system.logs import users_traceback
from broker_runtime.system.wording import suggestion
from composer.check.probe_format import CONFIG_NAMES
from composer.check.ready_made import is_ready_made
from composer.errors import UsageError
from composer.spec.document import read_document


@dataclass
class BrickResult:
    """Packets are plain values, as an untyped receiver gets them."""

    ports: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    dead_letters: list[DeadLetter] = field(default_factory=list)

    @property
    def packets(self) -> list[Any]:
        return self.ports[DEFAULT_PORT]


def run_brick(brick: Any, packets: Iterable[Any] | None = None, options: dict[str, Any] | None = None) -> BrickResult:
    """Take a brick through its whole life.

    `brick` is a function, a class, or a path with an optional `:name`. A packet may be `(payload, port)`,
    and a table such as a DataFrame stands for its rows.
    With no packets, the brick is called as an inlet.
    """
    result, emitted = BrickResult(), []

    def emit(value: Any, port: str) -> None:
        emitted.append((port, as_it_travels(value)))

    def emit_all(results: Iterable[tuple[Any, str]]) -> None:
        for value, port in results:
            emit(value, port)

    with _imported(brick) as target:
        instance = _instance(target, options or {}, packets is None, emit)
        instance.adapter.set_aside = lambda packet, why: result.dead_letters.append(dead_letter("brick", packet, why))
        if instance.host:
            instance.host.set_aside = lambda payload, cause, port: result.dead_letters.append(
                dead_letter("brick", payload, cause, port=port)
            )
        instance.set_up()
        caller = DirectCaller(instance)
        if packets is None:
            emit_all(caller.generate())
        for packet in _rows(packets):
            payload, port = packet if type(packet) is tuple else (packet, DEFAULT_PORT)
            before = len(emitted)
            try:
                emit_all(caller.call(payload, port))
            except Exception as error:
                del emitted[before:]
                cause = f"{type(error).__name__}: {error}"
                result.dead_letters.append(dead_letter("brick", payload, cause, "", users_traceback(error), port))
        emit_all(hook_results(instance.call_hook("finish"), instance.shape.batch))
        for port, value in emitted:
            result.ports[port].append(value)
        instance.call_hook("teardown")
    return result


def _rows(packets: Iterable[Any] | None) -> Iterable[Any]:
    if (columns := columns_of(packets)) is not None:
        return to_rows(columns)
    if isinstance(packets, Mapping | str | bytes):
        raise UsageError("run_brick takes a list of packets. Put this one in brackets.")
    return () if packets is None else packets


@contextmanager
def _imported(brick: Any) -> Iterator[Any]:
    """A path is imported afresh each time, so that one test's state never reaches the next."""
    if not isinstance(brick, str | Path):
        yield brick
        return
    if isinstance(brick, str) and is_ready_made(brick, Path.cwd()):
        yield getattr(importlib.import_module(READY_MADE[brick].entry.module), READY_MADE[brick].entry.name)
        return
    location, _, name = str(brick).partition(":")
    path = Path(location).resolve()
    if not path.exists():
        raise UsageError(f"There is no brick at {path}.")
    search, known = sys.path.copy(), set(sys.modules)
    try:
        yield load_brick(Entry(path.stem, name, (".", str(Path.cwd()), "..")), path.parent)
    finally:
        sys.path[:] = search
        for folder in (path.parent, path.parent.parent, Path.cwd()):
            for module_name, module in users_modules(folder, {}).items():
                if module_name not in known and "site-packages" not in str(module.__file__):
                    del sys.modules[module_name]


def _instance(brick: Any, options: dict[str, Any], inlet: bool, emit: Any) -> Instance:
    shape = shape_of(brick, inlet)
    configs = filter(Path.is_file, map(partial(Path, Path(inspect.getfile(brick)).parent), CONFIG_NAMES))
    defaults: dict[str, Any] = next((read_document(config).value for config in configs), {})
    if not (shape.is_class or shape.any_option):
        defaults = {name: value for name, value in defaults.items() if name in shape.options}
    declared = [*shape.options, *defaults]
    for name in () if shape.any_option else options.keys() - declared:
        raise UsageError(
            f'"{name}" is not an option of {brick.__name__}.{suggestion(name, declared, "Its options are")}'
        )
    node = Node(container_name="brick", kind="brick", uses=brick.__name__)
    inputs = [] if inlet else [Connection(source="test", target="brick")]
    return Instance(brick, Blueprint(name="test", nodes=[node], connections=inputs), node, defaults | options, 0, emit)
