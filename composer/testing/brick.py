"""Runs one brick in the test's own process, so that debuggers and coverage see it."""

import importlib
import inspect
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.builtin.bricks.catalogue import READY_MADE
from broker_runtime.data.blueprint import Blueprint, Connection, Node, OnError
from broker_runtime.data.codec.batches import columns_of
from broker_runtime.data.codec.columns import to_rows
from broker_runtime.data.codec.packets import encode
from broker_runtime.data.dead_letters import DeadLetter
from broker_runtime.engine.cache.results import Results
from broker_runtime.engine.state.code.users_code import users_modules
from broker_runtime.engine.step.brick_state import Tracking
from broker_runtime.engine.step.held import HeldOutput
from broker_runtime.engine.step.loading import Entry
from broker_runtime.engine.step.output import ListOutput
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.step.setting import Setting
from broker_runtime.engine.step.shape import shape_of
from broker_runtime.engine.step.step import Step
from broker_runtime.errors import RunError
from broker_runtime.foreign.loading import load_brick, with_host
from broker_runtime.system.signals import raise_in
from broker_runtime.system.wording import suggestion
from composer.check.probe_format import CONFIG_NAMES
from composer.check.ready_made import is_ready_made
from composer.errors import UsageError
from composer.spec.document import read_document
from composer.spec.keys import BrickKeys
from composer.testing.caching import caching_for

CALL_KEYS = ("batch_size", "batch_wait", "in_flight", "ordered", "rate", "timeout")


@dataclass
class BrickResult:
    """Packets are plain values, as an untyped receiver gets them."""

    ports: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    dead_letters: list[DeadLetter] = field(default_factory=list)
    cached: int = 0  # packets that needed no call

    @property
    def packets(self) -> list[Any]:
        return self.ports[DEFAULT_PORT]


def run_brick(
    brick: Any,
    packets: Iterable[Any] | None = None,
    options: dict[str, Any] | None = None,
    *,
    retries: int = 0,
    polls: int | None = None,
    cache: bool | str | Path = False,
    **keys: Any,
) -> BrickResult:
    """Take a brick through its whole life.

    `brick` is a function, a class, or a path with an optional `:name`. A packet may be `(payload, port)`,
    and a table such as a DataFrame stands for its rows.
    With no packets, the brick is called as an inlet: once, or `polls` times as under "poll". Nothing waits,
    be it a poll or a retry. `keys` are those of CALL_KEYS, as in a solution.
    `cache` is the folder in which results are kept; True is .composer/run_brick.
    """
    if _is_in_event_loop():
        call = partial(run_brick, brick, packets, options, retries=retries, polls=polls, cache=cache, **keys)
        return _on_another_thread(call)
    if polls is not None and (packets is not None or polls < 1):
        raise UsageError("polls is how often an inlet is called. Give it a number from 1, and no packets.")
    held = HeldOutput(output := ListOutput())
    with _imported(brick) as target, _own_exceptions():
        setting = _setting(target, options or {}, packets is None, _node(target, retries, keys))
        if cache:
            setting = _cached(setting, target, Path(".composer/run_brick" if cache is True else cache))
        if polls is None:
            step = Step(target, setting, output)
        else:
            step = Step(target, _polled(setting, target), held)
            held.hold()
        if packets is None:
            step.producer.produce(polls=polls or 1)
        runs = groupby(map(_addressed, _rows(packets)), key=itemgetter(1))
        step.consume(*(Parcel.of([encode(payload) for payload, _ in run], port) for port, run in runs))
        step.finish()
        step.close()
    held.release()
    result = BrickResult(dead_letters=output.letters, cached=setting.cache.hits if setting.cache else 0)
    for port, value in output.results:
        result.ports[port].append(value)
    return result


def _is_in_event_loop() -> bool:
    """As a notebook's cell is. No thread can run a second loop, which the brick may need."""
    try:
        return "asyncio" in sys.modules and bool(sys.modules["asyncio"].get_running_loop())
    except RuntimeError:
        return False


def _on_another_thread(call: Callable[[], BrickResult]) -> BrickResult:
    with ThreadPoolExecutor(1) as pool:
        thread = pool.submit(threading.current_thread).result()
        try:
            return pool.submit(copy_context().run, call).result()
        except KeyboardInterrupt:
            raise_in(thread, KeyboardInterrupt)
            raise


@contextmanager
def _own_exceptions() -> Iterator[None]:
    """Where a run would fail with the traceback of a hook or an inlet, a test gets the exception itself."""
    try:
        yield
    except RunError as error:
        raise error.__cause__ or error from None


def _addressed(packet: Any) -> tuple[Any, str]:
    return packet if type(packet) is tuple else (packet, DEFAULT_PORT)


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
        yield with_host(brick)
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


def _polled(setting: Setting, brick: Any) -> Setting:
    node = replace(setting.node, live=True, poll=0.0)
    return replace(setting, node=node, tracking=replace(_tracking(brick), is_inlet=True))


def _cached(setting: Setting, brick: Any, folder: Path) -> Setting:
    has_packets = bool(setting.blueprint.connections)
    caching = caching_for(brick, shape_of(brick, not has_packets), has_packets)
    node, tracking = replace(setting.node, cache=caching), replace(_tracking(brick), guarded=())
    return replace(
        setting, node=node, tracking=setting.tracking or tracking, cache=Results(folder, node, setting.options)
    )


def _node(brick: Any, retries: int, keys: dict[str, Any]) -> Node:
    for name in keys.keys() - set(CALL_KEYS):
        raise UsageError(f'run_brick takes no "{name}".{suggestion(name, [*CALL_KEYS, "retries", "options"])}')
    try:
        read = BrickKeys.read({"brick": brick.__name__, **keys})
    except ValueError as error:
        raise UsageError(f"run_brick: {error}.") from None
    given = {name: value for name in keys if (value := getattr(read, name)) is not None}
    return Node(container_name="brick", kind="brick", uses=brick.__name__, on_error=OnError(retries, 0), **given)


def _setting(brick: Any, options: dict[str, Any], inlet: bool, node: Node) -> Setting:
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
    inputs = [] if inlet else [Connection(source="test", target="brick")]
    is_tracked = shape.batch or node.in_flight > 1 or node.on_error.retries
    tracking = _tracking(brick) if is_tracked else None
    return Setting(
        Blueprint(name="test", nodes=[node], connections=inputs), node, defaults | options, tracking=tracking
    )


def _tracking(brick: Any) -> Tracking:
    """A run may go back to a checkpoint to undo a call. Here, all is saved before each one."""
    return Tracking(Path(inspect.getfile(brick)).parent, guarded=None, remakes_unknown=True)
