"""Whether a brick's text proves that it never waits, and does not mind which thread calls it. The prober loads this."""

import ast
import sys
from collections.abc import Iterable
from pathlib import PurePosixPath

# These compute, and keep nothing for a thread but in context variables.
_MODULES = {
    "__future__", "abc", "array", "base64", "binascii", "bisect", "calendar", "cmath", "collections", "copy", "csv",
    "dataclasses", "datetime", "decimal", "difflib", "enum", "fnmatch", "fractions", "functools", "hashlib", "heapq",
    "hmac", "html", "ipaddress", "itertools", "json", "math", "numbers", "operator", "random", "re", "statistics",
    "string", "struct", "textwrap", "time", "typing", "unicodedata", "urllib.parse", "uuid", "zlib", "zoneinfo",
    "attr", "attrs", "msgspec", "pydantic",
    "broker_runtime.Adapter", "broker_runtime.BrickBase", "broker_runtime.Retry",
}  # fmt: skip
_NAMES = {"*", "breakpoint", "getattr", "input", "open", "sleep", "thread_time", "thread_time_ns"}


def suits_any_thread(statements: Iterable[ast.stmt], paths: Iterable[str]) -> bool:
    """`statements` are all that can bear on the brick, and `paths` those of the user's modules."""
    nodes = [node for statement in statements for node in ast.walk(statement)]
    own = {path.parent.name if path.stem == "__init__" else path.stem for path in map(PurePosixPath, paths)}
    known = _MODULES | (own - sys.stdlib_module_names) | {""}  # the last begins a relative import
    origins = (origin for node in nodes for origin in _origins(node))
    return bool(nodes) and not any(map(_is_suspect, nodes)) and all(_lies_within(it, known) for it in origins)


def _origins(node: ast.AST) -> list[str]:
    match node:
        case ast.Import(names):
            return [alias.name for alias in names]
        case ast.ImportFrom(module, names, level):
            return [f"{'.' * level}{module or ''}.{alias.name}" for alias in names]
    return []


def _lies_within(origin: str, known: set[str]) -> bool:
    return any(f"{origin}.".startswith(f"{module}.") for module in known)


def _is_suspect(node: ast.AST) -> bool:
    match node:
        case ast.Name(name) | ast.Attribute(attr=name) | ast.alias(name):
            return name in _NAMES
    return isinstance(node, ast.AsyncFunctionDef | ast.While)
