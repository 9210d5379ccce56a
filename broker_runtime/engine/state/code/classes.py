"""The fields of the user's classes, and the value that each has in a new object."""

import ast
import dataclasses
import sys
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

from broker_runtime.engine.state.code.source import Function, own_nodes
from broker_runtime.engine.state.code.users_code import UsersCode

_CONSTRUCTORS = ("__init__", "__post_init__", "__attrs_post_init__")


def fields_of(kind: type, code: UsersCode) -> list[str]:
    """The declared ones in their order, and then those that its methods set."""
    declared, assigned = [], set()
    for _, definition in _definitions(kind, code):
        declared += [it.target.id for it in definition.body if _is_declaration(it)]  # type: ignore[attr-defined]
        assigned |= {name for method in definition.body for name, _ in _assignments(method)}
    return list(dict.fromkeys([*getattr(kind, "_fields", ()), *declared, *sorted(assigned)]))


def is_saved_by_position(kind: type) -> bool:
    by_list = getattr(getattr(kind, "__getstate__", None), "__name__", "") == "_dataclass_getstate"
    return by_list or issubclass(kind, tuple) or hasattr(kind, "__struct_fields__")


def is_set_at_first(kind: type, name: str, code: UsersCode) -> bool:
    """Whether every new object has this field."""
    definitions = [definition for _, definition in _definitions(kind, code)]
    methods = [it for each in definitions for it in each.body if getattr(it, "name", "") in _CONSTRUCTORS]
    declared = [*getattr(kind, "__dataclass_fields__", ()), *getattr(kind, "__pydantic_fields__", ())]
    declared += [it.name for it in getattr(kind, "__attrs_attrs__", ())]
    return name in declared or any(name == field for method in methods for field, _ in _assignments(method))


def default_of(kind: type, name: str, code: UsersCode) -> Callable[[], Any] | None:
    field: Any
    if field := getattr(kind, "__dataclass_fields__", {}).get(name):
        if field.default_factory is not dataclasses.MISSING:
            return field.default_factory  # type: ignore[no-any-return]
        if field.default is not dataclasses.MISSING:
            return lambda: field.default
    if (field := getattr(kind, "__pydantic_fields__", {}).get(name)) and not field.is_required():
        return lambda: field.get_default(call_default_factory=True)
    for field in getattr(kind, "__attrs_attrs__", ()):
        if field.name == name and repr(field.default) != "NOTHING" and not getattr(field.default, "takes_self", False):
            return getattr(field.default, "factory", None) or (lambda default=field.default: deepcopy(default))
    return _from_constructor(kind, name, code)


def _from_constructor(kind: type, name: str, code: UsersCode) -> Callable[[], Any] | None:
    """Where `__init__` sets it from nothing but constants, globals and parameters that have defaults."""
    for base, definition in _definitions(kind, code):
        for method in (it for it in definition.body if isinstance(it, Function) and it.name in _CONSTRUCTORS):
            values = [value for field, value in _assignments(method) if field == name]
            if len(values) != 1 or values[0] is None:
                continue
            function = vars(base)[method.name]
            positional = [it.arg for it in (*method.args.posonlyargs, *method.args.args)]
            known = dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
            known |= function.__kwdefaults__ or {}
            used = {it.id for it in ast.walk(values[0]) if isinstance(it, ast.Name)}
            if used & code.source.scope_of(method).locals <= known.keys():
                compiled = compile(ast.Expression(values[0]), function.__code__.co_filename, "eval")
                scope = vars(sys.modules[base.__module__]) | known
                return lambda: eval(compiled, scope)
    return None


def _definitions(kind: type, code: UsersCode) -> Iterator[tuple[type, ast.ClassDef]]:
    for base in reversed(kind.__mro__):
        if code.owns(base):
            yield from ((base, definition) for definition in code.source.classes.get(base.__name__, ()))


def _is_declaration(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)


def _assignments(method: ast.AST) -> Iterator[tuple[str, ast.expr | None]]:
    """Each attribute of `self` that it sets, with the value where that is plain to see."""
    if not isinstance(method, Function):
        return
    values: dict[ast.AST, ast.expr | None] = {}
    for node in own_nodes(method):  # a statement comes before its parts
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(parts)) if len(targets) == len(parts):
                values |= dict(zip(targets, parts, strict=True))
            case ast.Assign(targets, value):
                values |= dict.fromkeys(targets, value)
            case ast.AnnAssign(target, value=value):
                values[target] = value
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name, values.get(node)
