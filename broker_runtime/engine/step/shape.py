"""How a brick wants to be called, as its signature and class attributes say."""

import inspect
import sys
import typing
from typing import Any

from msgspec import Struct

from broker_runtime.api.brick import output_streams
from broker_runtime.data.codec.obstacles import may_be_plain, obstacle
from broker_runtime.data.schema.annotations import item_of, table_kind
from broker_runtime.data.schema.hints import Unimportable, hints_of
from broker_runtime.data.schema.records import alternatives, is_typed_dict
from broker_runtime.errors import RunError

REQUIRED = inspect.Parameter.empty
_BATCHES = "list[...], dict[str, numpy.ndarray], pandas.DataFrame, polars.DataFrame and pyarrow.RecordBatch"
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Option(Struct, frozen=True):
    annotation: Any = Any
    default: Any = None  # REQUIRED where the solution must give it


class Shape(Struct, frozen=True):
    is_class: bool
    batch: bool  # it is `process_batch`, or a function that takes a table
    takes_packet: bool
    takes_port: bool
    takes_adapter: bool  # a function with a parameter `adapter`
    yields: bool
    packet: Any  # the annotation of the packet or the batch; Any where there is none
    returns: Any
    options: dict[str, Option]
    any_option: bool  # a function with **kwargs
    ports: tuple[str, ...]
    is_async: bool = False
    aligned: bool = False  # a batch's results match its packets by position


def host_of(brick: Any) -> Any:
    """The `Host` class that calls a brick written for another system; None for one of ours."""
    return getattr(brick, "COMPOSER_HOST", None)


def shape_of(brick: Any, inlet: bool) -> Shape:
    if host := host_of(brick):
        return typing.cast(Shape, host.shape(brick, inlet))
    is_class = inspect.isclass(brick)
    function = _processing_method(brick) if is_class else brick
    hints, signature = hints_of(function), inspect.signature(function)
    parameters = [it for it in list(signature.parameters.values())[is_class:] if it.name != "adapter"]
    takes_packet = _takes_packet(parameters, inlet and not is_class)
    rest = parameters[takes_packet:]
    declaring = brick if is_class else sys.modules[brick.__module__]
    packet = hints.get(parameters[0].name, Any) if takes_packet else Any
    takes_table = not is_class and table_kind(packet) in ("pandas", "arrow", "polars")
    batch = takes_table or getattr(function, "__name__", "") == "process_batch"
    if not inlet and (why_not := _obstacle(packet, batch)):
        raise RunError(f'{function.__name__} cannot be given its "{parameters[0].name}": {why_not}')
    return Shape(
        is_class=is_class,
        batch=batch,
        takes_packet=takes_packet,
        takes_port=is_class and bool(rest) and rest[0].kind in _POSITIONAL,
        takes_adapter=not is_class and "adapter" in signature.parameters,
        yields=inspect.isgeneratorfunction(inspect.unwrap(function)) or inspect.isasyncgenfunction(function),
        packet=packet,
        returns=hints.get("return", Any),
        options=_options(brick, [] if is_class else rest, hints),
        any_option=not is_class and any(parameter.kind is parameter.VAR_KEYWORD for parameter in rest),
        ports=(*getattr(declaring, "PORTS", ()), *output_streams(getattr(declaring, "OUTPUT_FIELDS", None))),
        is_async=inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function),
        aligned=batch and bool(getattr(declaring, "ALIGNED", False)),
    )


def _obstacle(annotation: Any, batch: bool) -> str:
    if not batch or isinstance(annotation, Unimportable):
        return obstacle(annotation, sent=False)
    if table_kind(annotation):
        return ""
    for form in alternatives(annotation):
        cls = typing.get_origin(form) or form
        if cls is Any or not isinstance(cls, type) or (not is_typed_dict(cls) and may_be_plain(cls, (list,))):
            return obstacle(item_of(annotation), sent=False)
    return f"a batch is one of {_BATCHES}. Annotate it so."


def _takes_packet(parameters: list[inspect.Parameter], inlet_function: bool) -> bool:
    if not parameters or parameters[0].kind not in _POSITIONAL:
        return False
    # An inlet function has options alone, unless it keeps the name of the packet that it ignores.
    return not inlet_function or parameters[0].name in ("packet", "input", "_")


def _options(brick: Any, parameters: list[inspect.Parameter], hints: dict[str, Any]) -> dict[str, Option]:
    named = (it for it in parameters if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD))
    listed = {name: Option() for name in getattr(brick, "OPTIONS", None) or ()}
    return listed | {it.name: Option(hints.get(it.name, Any), it.default) for it in named}


def _processing_method(brick: type) -> Any:
    method = getattr(brick, "process_batch", None) or getattr(brick, "process", None)
    if method is None:
        raise RunError(f"The class {brick.__name__} has no method process(self, packet). Define one.")
    hints_of(method)  # from Python 3.14, a signature needs their names too
    if (adapter := inspect.signature(method).parameters.get("adapter")) and adapter.default is REQUIRED:
        raise RunError(f'{method.__qualname__} is not given "adapter". Remove that parameter, and use self.adapter.')
    return method
