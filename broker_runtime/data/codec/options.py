"""An option's value as the type that its parameter names."""

from contextlib import suppress
from pathlib import PurePath
from typing import Any

import msgspec

from broker_runtime.data.codec.converting import convert
from broker_runtime.data.codec.obstacles import obstacle
from broker_runtime.data.codec.rounding import is_delicate
from broker_runtime.data.codec.targets import target_of
from broker_runtime.data.convert import CELL, Unreadable, converter
from broker_runtime.data.schema.annotations import type_of


def option_as(annotation: Any, value: Any, from_text: bool) -> Any:
    """`from_text` lets text stand for a number, as what came from `${NAME}` does. This raises ValueError."""
    if why_not := obstacle(annotation, sent=False):
        if isinstance(value, dict):
            raise ValueError(why_not.removesuffix("."))
        return value  # as in `device: torch.device`, text often does in place of such a class
    target = target_of(annotation)
    try:
        if is_delicate([value]):
            return convert(value, target_of(annotation, careful=True))
        if target == annotation:
            return msgspec.convert(value, annotation, strict=not from_text)
        return convert(value, target)
    except msgspec.ValidationError as error:
        with suppress(msgspec.ValidationError, TypeError):
            if from_text and "rounded" not in str(error):
                return _from_text(annotation, target, value)
        raise ValueError(str(error)) from None


def _from_text(annotation: Any, target: Any, value: Any) -> Any:
    try:
        return convert(converter(type_of(annotation, batch=False), CELL)(value), target)
    except (Unreadable, msgspec.ValidationError):
        return msgspec.convert(value, annotation, strict=False, dec_hook=_path)


def _path(cls: type, value: Any) -> Any:
    if not issubclass(cls, PurePath):
        raise TypeError
    return cls(value)
