"""One brick, set up and ready to be called: functions and classes alike."""

import inspect
import logging
import sys
import types
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from broker_runtime.api.brick import Adapter, BrickBase
from broker_runtime.data.blueprint import Blueprint, Node
from broker_runtime.data.codec.options import option_as
from broker_runtime.engine.step.emitter import Emitter
from broker_runtime.engine.step.host import Host, Surroundings, storm_settings
from broker_runtime.engine.step.shape import Shape
from broker_runtime.errors import RunError

if TYPE_CHECKING:
    from broker_runtime.engine.step.loop import Loop
from broker_runtime.engine.step.shape import host_of


class Instance:
    def __init__(
        self,
        brick: Any,
        shape: Shape,
        blueprint: Blueprint,
        node: Node,
        options: dict[str, Any],
        replica: int,
        emitter: Emitter,
    ) -> None:
        self.brick, self.shape = brick, shape
        self.adapter = adapter = Adapter(emitter.emit, logging.getLogger(node.name), emitter.set_aside)
        self.object: Any = None
        self.host: Host | None = None
        self._told_to_stop = False
        around = Surroundings(
            adapter, options, blueprint, node, *storm_settings(blueprint, node, replica), emitter.set_aside
        )
        if host := host_of(brick):
            self.host = hosting = host(brick, around)
            self.object, process = hosting.object, hosting.process
        elif shape.is_class:
            self.object = _construct(brick, around)
            process = self.object.process_batch if shape.batch else self.object.process
        else:
            process = _bound(brick, _converted(options, shape), adapter if shape.takes_adapter else None)
        self.process: Callable[..., Any] = process

    @property
    def fixtures(self) -> dict[str, Any]:
        """What the state may refer to, and is never saved."""
        return {"adapter": self.adapter, **(self.host.fixtures if self.host else {})}

    @property
    def transient(self) -> set[str]:
        module = sys.modules.get(self.brick.__module__)
        return {*getattr(self.object or self.brick, "TRANSIENT", ()), *getattr(module, "TRANSIENT", ())}

    def hook(self, name: str) -> Callable[..., Any] | None:
        """A life-cycle method, where the brick has one of its own."""
        method = getattr(self.host or self.object, name, None)
        if method is None or getattr(method, "__func__", None) is getattr(BrickBase, name, NotImplemented):
            return None
        return self.synchronous(method)

    def call_hook(self, name: str, *arguments: Any) -> Any:
        hook = self.hook(name)
        return hook(*arguments) if hook else None

    def set_up(self) -> None:
        self.call_hook("setup")
        self.call_hook("initialize")

    def caller(self, port: str, awaited: bool = True) -> Callable[[Any], Any]:
        """`process`, for the packets of one input port."""
        process = self._awaited if awaited else self.process
        if self.shape.takes_port:
            return lambda packet: process(packet, port)
        return process if self.shape.takes_packet else lambda _: process()

    def terminate(self) -> None:
        if not self._told_to_stop:
            self._told_to_stop = self.adapter.terminated = True
            if self.adapter.stop_processing:
                self.synchronous(self.adapter.stop_processing)()
            self.call_hook("stop_processing")

    @cached_property
    def _awaited(self) -> Callable[..., Any]:
        return self.synchronous(self.process)

    @property
    def started_loop(self) -> "Loop | None":
        return vars(self).get("loop")

    @cached_property
    def loop(self) -> "Loop":
        from broker_runtime.engine.step.loop import Loop  # asyncio is slow to import

        return Loop()

    def synchronous(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if inspect.iscoroutinefunction(function):
            return lambda *arguments, run=self.loop.run: run(function(*arguments))
        if inspect.isasyncgenfunction(function):
            return lambda *arguments, iterate=self.loop.iterate: iterate(function(*arguments))
        return function


def _construct(brick: Any, around: Surroundings) -> Any:
    defaults = getattr(brick, "OPTIONS", None)
    options = deepcopy(dict(defaults)) | around.options if isinstance(defaults, Mapping) else around.options
    instance = brick.__new__(brick)
    if brick.__new__ is object.__new__ and brick.__dictoffset__:
        # Once the state is looked at, attributes in the dict that Python would make take twice as long to use.
        object.__setattr__(instance, "__dict__", {})
    instance.adapter, instance.parameters = around.adapter, options
    instance.conf, instance.context = around.conf, around.context
    if not hasattr(brick, "options"):
        instance.options = options
    takes_arguments = brick.__init__ is not object.__init__ and inspect.signature(instance.__init__).parameters
    instance.__init__(*((around.adapter, options) if takes_arguments else ()))
    return instance


def _bound(function: Any, options: dict[str, Any], adapter: Adapter | None) -> Any:
    """The function, with nothing left to give but its packet."""
    if adapter is None:
        return _with_defaults(function, options)
    first = next(iter(inspect.signature(function).parameters.values()))
    if first.name == "adapter" and first.kind is not first.KEYWORD_ONLY:
        return partial(_with_defaults(function, options), adapter)
    return _with_defaults(function, options | {"adapter": adapter})


def _converted(options: dict[str, Any], shape: Shape) -> dict[str, Any]:
    """Each option as the type that its parameter names; what came from `${NAME}` is still text."""
    converted = dict(options)
    for name in options.keys() & shape.options.keys():
        option = shape.options[name]
        try:
            if not (options[name] is None and option.default is None):
                converted[name] = option_as(option.annotation, options[name], from_text=True)
        except ValueError as error:
            raise RunError(f'The option "{name}" does not fit its annotation: {error}.') from None
    return converted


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
