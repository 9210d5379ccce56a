"""A module that holds a function or class of a notebook or script, with all that it names there.

Definitions come from their text, and other values as they are now. Where either is in doubt, there is no such module.
"""

import ast
import builtins
import inspect
import linecache
import sys
from contextlib import suppress
from types import CodeType
from typing import Any

from composer.check.reach import global_names, names_in_annotation

_DECLARATIONS = ("ALIGNED", "OUTPUT_FIELDS", "TRANSIENT")
_SPELT = {"re": "re", "datetime": "datetime", "Decimal": "decimal", "PosixPath": "pathlib", "UUID": "uuid"}
_LONGEST_VALUE = 20_000
_POSTPONED = "from __future__ import annotations"


class _InDoubt(Exception):
    pass


def module_for(brick: Any, ports: list[str]) -> tuple[str, set[str]] | None:
    """Its text, and the modules that it imports."""
    scope = vars(sys.modules["__main__"])
    if id(scope.get(brick.__name__)) != id(brick):
        return None
    module = _Module(scope)
    try:
        for name in (*_DECLARATIONS, brick.__name__):
            module.add(name)
    except _InDoubt:
        return None
    if ports := sorted({*ports, *getattr(brick if inspect.isclass(brick) else sys.modules["__main__"], "PORTS", ())}):
        module.body.append(f"{brick.__name__ + '.' if inspect.isclass(brick) else ''}PORTS = {ports!r}")
    head = "\n".join(sorted(module.imports, key=lambda line: (line != _POSTPONED, line[0] == "f", line)))
    return "\n\n\n".join(filter(None, (head, *module.body))) + "\n", module.modules


class _Module:
    def __init__(self, scope: dict[str, Any]) -> None:
        self._scope = scope
        self._added = set[str]()
        self._cells = list(_cells(scope))
        self.imports, self.modules, self.body = set[str](), set[str](), list[str]()

    def add(self, name: str) -> None:
        if name in self._added or name not in self._scope or name.startswith("__"):
            return
        self._added.add(name)
        value = self._scope[name]
        if getattr(builtins, name, self) is value:
            return
        if inspect.ismodule(value):
            self._import_module(name, value.__name__)
        elif getattr(value, "__module__", "") == "__main__" and getattr(value, "__name__", "") == name:
            self._define(name, value)
        elif not self._import_name(name, value):
            self._assign(name, value)

    def _import_module(self, name: str, module: str) -> None:
        """`import os.path` binds `os`, and so every such statement comes along."""
        self.imports.add(f"import {module}" + f" as {name}" * (name != module))
        self.modules.add(module)
        for _, node in self._statements(ast.Import):
            self.imports |= {
                f"import {it.name}" for it in node.names if it.name.startswith(f"{name}.") and not it.asname
            }

    def _import_name(self, name: str, value: Any) -> bool:
        for _, node in self._statements(ast.ImportFrom):
            own = next((it.name for it in node.names if (it.asname or it.name) == name), name)
            is_named = any(it.name in (own, "*") for it in node.names)
            if is_named and getattr(sys.modules.get(node.module), own, self) is value:
                self.imports.add(f"from {node.module} import {own}" + f" as {name}" * (own != name))
                self.modules.add(node.module)
                return True
        return False

    def _assign(self, name: str, value: Any) -> None:
        with suppress(Exception):
            text = repr(value) if _is_spelt(value) else ""
            needed = {it: _SPELT[it] for it in compile(text, "", "eval").co_names if it in _SPELT}
            known = {
                it: sys.modules[home] if it == home else getattr(sys.modules[home], it) for it, home in needed.items()
            }
            is_unshadowed = all(self._scope.get(it, same) is same for it, same in known.items())
            if len(text) < _LONGEST_VALUE and is_unshadowed and eval(text, known) == value:
                self.imports |= {
                    f"import {it}" if it == home else f"from {home} import {it}" for it, home in needed.items()
                }
                return self.body.append(f"{name} = {text}")
        raise _InDoubt

    def _define(self, name: str, value: Any) -> None:
        kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
        found = ((cell, node) for cell, node in self._statements(kinds) if node.name == name)
        cell, node = next((pair for pair in found if _is_text_of(*pair, value)), ("", None))
        if node is None or (inspect.isfunction(value) and set(vars(value)) - {"__wrapped__"}):
            raise _InDoubt
        if "annotations" in self._scope and self._scope["annotations"].__class__.__name__ == "_Feature":
            self.imports.add(_POSTPONED)
        annotations = (getattr(it, key, None) for it in ast.walk(node) for key in ("annotation", "returns"))
        used = {name for annotation in filter(None, annotations) for name in names_in_annotation(annotation)}
        for other in sorted({*global_names(_compiled(node)), *used}):
            self.add(other)
        first = min(it.lineno for it in (node, *node.decorator_list))
        self.body.append("\n".join(cell.split("\n")[first - 1 : node.end_lineno]))

    def _statements(self, kinds: Any) -> list[tuple[str, Any]]:
        """At the top level of a cell, the latest first."""
        return [(cell, node) for cell, tree in self._cells[::-1] for node in tree.body[::-1] if isinstance(node, kinds)]


def _cells(scope: dict[str, Any]) -> list[tuple[str, ast.Module]]:
    cells = []
    for text in scope.get("_ih") or ["".join(linecache.getlines(scope.get("__file__", "")))]:
        with suppress(SyntaxError, ValueError):
            cells.append((text, ast.parse(text)))
    return cells


def _is_spelt(value: Any) -> bool:
    """Whether its `repr` is ours to evaluate."""
    if type(value) in (list, tuple, set, frozenset, dict):
        return all(map(_is_spelt, value.items() if type(value) is dict else value))
    is_plain = type(value) in (type(None), bool, int, float, str, bytes)
    return is_plain or type(value).__module__.partition(".")[0] in _SPELT.values()


def _compiled(node: ast.stmt) -> CodeType:
    return compile(ast.Module([node], []), "", "exec", dont_inherit=True)


def _is_text_of(cell: str, node: Any, value: Any) -> bool:
    """A cell may have failed before it came to this text, and a name that a definition read may have changed since."""
    if isinstance(node, ast.ClassDef):
        return (
            inspect.isclass(value)
            and all(_is_member(cell, inner, value) for inner in node.body)
            and _has_no_more(node, value)
        )
    function = inspect.unwrap(getattr(value, "__func__", None) or getattr(value, "fget", value))
    if not inspect.isfunction(function):
        return False
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    written = [*node.args.defaults, *filter(None, node.args.kw_defaults)]
    has_defaults = len(written) == len(defaults) and all(map(_gives, written, defaults))
    first, code = min(it.lineno for it in (node, *node.decorator_list)), function.__code__
    compiled, given = "".join(linecache.getlines(code.co_filename)).split("\n"), cell.split("\n")
    lines = slice(first - 1, node.end_lineno)
    return has_defaults and code.co_firstlineno == first and compiled[lines] == given[lines]


def _is_member(cell: str, node: ast.stmt, cls: type) -> bool:
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) if not node.decorator_list:
            return _is_text_of(cell, node, vars(cls).get(name))
        case ast.Assign([ast.Name(name)], value) if _is_spelt(vars(cls).get(name, cls)):
            return _gives(value, vars(cls)[name])
        case ast.AnnAssign(ast.Name(name), _, value):
            is_plain = value and type(vars(cls).get(name)) in (bool, int, float, str)
            return name in cls.__annotations__ and not (value and is_plain and not _gives(value, vars(cls)[name]))
    return True


def _has_no_more(node: ast.ClassDef, cls: type) -> bool:
    """As it has after `Brick.model = ...` in a later cell. A library's base or decorator adds names of its own."""
    if node.decorator_list or any(base.__name__ not in ("BrickBase", "object") for base in cls.__bases__):
        return True
    written = {getattr(it, "name", None) or getattr(it, "id", "") for it in ast.walk(node)}
    return all(name in written or name.startswith(("__", "_abc", f"_{node.name}__")) for name in vars(cls))


def _gives(expression: ast.expr, value: Any) -> bool:
    """Only what calls nothing is evaluated again."""
    if any(isinstance(it, ast.Call) for it in ast.walk(expression)):
        return not any(isinstance(it, ast.Name) and _is_variable(it.id) for it in ast.walk(expression))
    with suppress(Exception):
        made = eval(compile(ast.Expression(expression), "", "eval"), dict(vars(sys.modules["__main__"])))
        return made is value or bool(made == value)
    return False


def _is_variable(name: str) -> bool:
    value = vars(sys.modules["__main__"]).get(name, print)
    return not (callable(value) or inspect.ismodule(value))
