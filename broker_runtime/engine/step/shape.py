"""How a brick wants to be called, as its signature and class attributes say."""

import inspect
import sys
import typing
from dataclasses import dataclass
from typing import Any

from broker_runtime.api.brick import output_streams
from broker_runtime.errors import RunError
from broker_runtime.foreign import host_of

REQUIRED = inspect.Parameter.empty
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class Option:
    annotation: Any = Any
    default: Any = None  # REQUIRED where the solution must give it


@dataclass(frozen=True)
class Shape:
    is_class: bool
    batch: bool  # it is `process_batch`
    takes_packet: bool
    takes_port: bool
    takes_adapter: bool  # a function with a parameter `adapter`
    yields: bool
    packet: Any  # the annotation of the packet or the batch; Any where there is none
    returns: Any
    options: dict[str, Option]
    any_option: bool  # a function with **kwargs
    ports: tuple[str, ...]


def shape_of(brick: Any, inlet: bool) -> Shape:
    if host := host_of(brick):
        return typing.cast(Shape, host.shape(brick, inlet))
    is_class = inspect.isclass(brick)
    function = _processing_method(brick) if is_class else brick
    hints = _hints(function)
    parameters = list(inspect.signature(function).parameters.values())[is_class:]

    takes_adapter = not is_class and any(parameter.name == "adapter" for parameter in parameters)
    parameters = [parameter for parameter in parameters if parameter.name != "adapter"]
    takes_packet = bool(parameters) and parameters[0].kind in _POSITIONAL
    if inlet and not is_class and takes_packet:
        # An inlet function has options alone, unless it keeps the name of the packet that it ignores.
        takes_packet = parameters[0].name in ("packet", "input", "_")
    rest = parameters[takes_packet:]
    declaring = brick if is_class else sys.modules[brick.__module__]

    options = {name: Option() for name in getattr(brick, "OPTIONS", None) or ()}
    if not is_class:
        for parameter in rest:
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                options[parameter.name] = Option(hints.get(parameter.name, Any), parameter.default)
    return Shape(
        is_class=is_class,
        batch=getattr(function, "__name__", "") == "process_batch",
        takes_packet=takes_packet,
        takes_port=is_class and bool(rest) and rest[0].kind in _POSITIONAL,
        takes_adapter=takes_adapter,
        yields=inspect.isgeneratorfunction(inspect.unwrap(function)) or inspect.isasyncgenfunction(function),
        packet=hints.get(parameters[0].name, Any) if takes_packet else Any,
        returns=hints.get("return", Any),
        options=options,
        any_option=not is_class and any(parameter.kind is parameter.VAR_KEYWORD for parameter in rest),
        ports=(*getattr(declaring, "PORTS", ()), *output_streams(getattr(declaring, "OUTPUT_FIELDS", None))),
    )


def _processing_method(brick: type) -> Any:
    method = getattr(brick, "process_batch", None) or getattr(brick, "process", None)
    if method is None:
        raise RunError(f"The class {brick.__name__} has no method process(self, packet). Define one.")
    return method


def _hints(function: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(function)
    except NameError as error:
        raise RunError(f"An annotation of {function.__name__} cannot be read: {error}. Import that name.") from None
