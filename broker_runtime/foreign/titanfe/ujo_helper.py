"""Between plain values and Ujo."""

from typing import Any

from broker_runtime.foreign.ujotypes import ujo_to_python, variants
from broker_runtime.foreign.ujotypes.variants.container import unwrapped, viewed

__all__ = ["UJO_TYPES", "get_ujo_value", "py_to_ujo_bytes", "python_to_ujo", "ujo_bytes_to_py", "ujo_to_python"]

_NUMBERS = [name for name in variants.__all__ if name.startswith(("UjoInt", "UjoUInt", "UjoFloat"))]
UJO_TYPES: dict[str, Any] = {name.removeprefix("Ujo").lower(): getattr(variants, name) for name in _NUMBERS} | {
    "string": variants.UjoStringUTF8,
    "cstring": variants.UjoStringC,
    "bool": lambda text: variants.UjoBool(text.lower() == "true"),
}

py_to_ujo_bytes = ujo_bytes_to_py = variants.write_buffer


def python_to_ujo(py_obj: Any) -> Any:
    return py_obj if isinstance(py_obj, variants.UjoBase) else viewed(unwrapped(py_obj))


def get_ujo_value(value: Any, type_name: str) -> Any:
    return UJO_TYPES[type_name](int(value) if "int" in type_name else float(value) if "float" in type_name else value)
