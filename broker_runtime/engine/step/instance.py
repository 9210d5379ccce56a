"""One brick, set up and ready to be called: functions and classes alike."""

import inspect
import logging
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import partial
from pathlib import PurePath
from typing import Any

import msgspec

from broker_runtime.api.brick import Adapter, BrickBase
from broker_runtime.data.blueprint import Blueprint, Node
from broker_runtime.engine.step.host import Host, Surroundings
from broker_runtime.engine.step.shape import Shape, shape_of
from broker_runtime.errors import RunError
from broker_runtime.foreign import host_of


class Instance:
    def __init__(
        self,
        brick: Any,
        blueprint: Blueprint,
        node: Node,
        options: dict[str, Any],
        replica: int,
        emit: Callable[[Any, str], None],
    ) -> None:
        self.brick = brick
        self.shape = shape_of(brick, inlet=not blueprint.inputs(node.name))
        self.adapter = Adapter(emit, logging.getLogger(node.name))
        self.object: Any = None
        self._loop: Any = None
        self.host: Host | None = None
        if host := host_of(brick):
            around = Surroundings(self.adapter, options, blueprint, node, *_surroundings(blueprint, node, replica))
            self.host = hosting = host(brick, around)
            self.object, process = hosting.object, hosting.process
        elif self.shape.is_class:
            if isinstance(defaults := getattr(brick, "OPTIONS", None), Mapping):
                options = deepcopy(dict(defaults)) | options
            self.object = _construct(brick, self.adapter, options, *_surroundings(blueprint, node, replica))
            process = self.object.process_batch if self.shape.batch else self.object.process
        else:
            adapter = {"adapter": self.adapter} if self.shape.takes_adapter else {}
            process = _with_defaults(brick, _converted(options, self.shape) | adapter)
        self.process: Callable[..., Any] = self._synchronous(process)

    @property
    def transient(self) -> set[str]:
        module = sys.modules.get(self.brick.__module__)
        return {*getattr(self.object or self.brick, "TRANSIENT", ()), *getattr(module, "TRANSIENT", ())}

    def hook(self, name: str) -> Callable[..., Any] | None:
        """A life-cycle method, where the brick has one of its own."""
        method = getattr(self.host or self.object, name, None)
        if method is None or getattr(method, "__func__", None) is getattr(BrickBase, name, NotImplemented):
            return None
        return self._synchronous(method)

    def call_hook(self, name: str, *arguments: Any) -> Any:
        hook = self.hook(name)
        return hook(*arguments) if hook else None

    def set_up(self) -> None:
        self.call_hook("setup")
        self.call_hook("initialize")

    def caller(self, port: str) -> Callable[[Any], Any]:
        """`process`, for the packets of one input port."""
        process = self.process
        if self.shape.takes_port:
            return lambda packet: process(packet, port)
        return process if self.shape.takes_packet else lambda _: process()

    def terminate(self) -> None:
        if not self.adapter.terminated:
            self.adapter.terminated = True
            if self.adapter.stop_processing:
                self.adapter.stop_processing()
            self.call_hook("stop_processing")

    def _synchronous(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if inspect.iscoroutinefunction(function):
            return lambda *arguments: self._await(function(*arguments))
        if inspect.isasyncgenfunction(function):
            return lambda *arguments: self._iterate(function(*arguments))
        return function

    def _await(self, awaitable: Any) -> Any:
        import asyncio

        self._loop = self._loop or asyncio.new_event_loop()
        return self._loop.run_until_complete(awaitable)

    def _iterate(self, generator: Any) -> Iterator[Any]:
        while (value := self._await(anext(generator, self))) is not self:
            yield value


def _construct(brick: Any, adapter: Adapter, options: dict[str, Any], conf: Any, context: Any) -> Any:
    instance = brick.__new__(brick)
    instance.adapter, instance.parameters, instance.conf, instance.context = adapter, options, conf, context
    if not hasattr(brick, "options"):
        instance.options = options
    takes_arguments = brick.__init__ is not object.__init__ and inspect.signature(instance.__init__).parameters
    instance.__init__(*((adapter, options) if takes_arguments else ()))
    return instance


def _surroundings(blueprint: Blueprint, node: Node, replica: int) -> tuple[dict[str, Any], dict[str, Any]]:
    tasks = dict(enumerate((each.name for each in blueprint.nodes for _ in range(each.replicas)), start=1))
    first_task = min(task for task, name in tasks.items() if name == node.name)
    conf = {"storm.id": blueprint.name, "topology.name": blueprint.name, "topology.tick.tuple.freq.secs": node.tick}
    place = {"component": node.name, "replica": replica, "replicas": node.replicas}
    return conf, {"taskid": first_task + replica, "task->component": tasks, **place}


def _converted(options: dict[str, Any], shape: Shape) -> dict[str, Any]:
    """Each option as the type that its parameter names; what came from `${NAME}` is still text."""
    converted = dict(options)
    for name in options.keys() & shape.options.keys():
        try:
            converted[name] = msgspec.convert(
                options[name], shape.options[name].annotation, strict=False, dec_hook=_path
            )
        except msgspec.ValidationError as error:
            raise RunError(f'The option "{name}" does not fit its annotation: {error}.') from None
        except (TypeError, NotImplementedError):
            pass  # an annotation that says nothing about plain data
    return converted


def _path(kind: type, value: Any) -> Any:
    if issubclass(kind, PurePath):
        return kind(value)
    raise NotImplementedError


def _with_defaults(function: Any, values: dict[str, Any]) -> Any:
    """`partial(function, **values)`, which costs more for each call than a small brick does, as a plain function."""
    if not values:
        return function
    if not inspect.isfunction(function) or hasattr(function, "__wrapped__"):
        return partial(function, **values)
    parameters = inspect.signature(function).parameters
    if not values.keys() <= parameters.keys():
        return partial(function, **values)
    defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty} | values
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    clone = types.FunctionType(function.__code__, function.__globals__, function.__name__, None, function.__closure__)
    clone.__defaults__ = tuple(defaults[name] for name in positional if name in defaults)
    clone.__kwdefaults__ = {name: value for name, value in defaults.items() if name not in positional}
    return clone
