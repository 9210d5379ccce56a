"""Which imports a brick can come to. One within a function or class counts only if code that counts names that."""

import ast
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from broker_runtime.api.brick import BrickBase
from broker_runtime.engine.step.loading import CONVENTIONAL_NAMES
from composer.check.python_source import Import
from composer.check.sources import Code, own_modules

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_PLAIN_DECORATORS = ("cache", "classmethod", "dataclass", "property", "staticmethod", "contextmanager")


@dataclass
class _Scope:
    """A module's top level, or a definition's body, without the functions defined there."""

    file: Path
    needs: frozenset[str]  # the names by which it is called
    uses: set[str] = field(default_factory=set)
    lines: set[int] = field(default_factory=set)


def needed_imports(code: Code) -> list[tuple[Path | None, Import]]:
    """Those of `code.foreign`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            trees = {file: ast.parse(file.read_bytes()) for file in code.reached}
    except (SyntaxError, ValueError, RecursionError):  # it is for a newer Python
        return code.foreign
    if not trees:
        return code.foreign
    waiting = [scope for file, tree in trees.items() for scope in _scopes(file, tree)]
    names, files = _entry_names(code, trees[code.started[0]]), set(code.started)
    lines: set[tuple[Path | None, int]] = set()
    while live := [scope for scope in waiting if scope.file in files and scope.needs <= names]:
        waiting = [scope for scope in waiting if not (scope.file in files and scope.needs <= names)]
        for scope in live:
            names |= scope.uses
            lines |= {(scope.file, line) for line in scope.lines}
            for found in (it for it in code.reached[scope.file].imports if it.line in scope.lines):
                files.update(own_modules(found, scope.file, code.folders))
    return [(file, found) for file, found in code.foreign if (file, found.line) in lines]


def _entry_names(code: Code, tree: ast.Module) -> set[str]:
    """The brick, and all of its methods, as the runner or another system's base class may call any."""
    defined = {node.name: node for node in tree.body if isinstance(node, _Definition)}
    names = {code.entry.name} if code.entry.name else set(CONVENTIONAL_NAMES)
    if not code.entry.name and names.isdisjoint(defined):
        names |= set(defined)
    inner = (node for name in names & defined.keys() for node in ast.walk(defined[name]))
    hooks = {*dir(BrickBase), "process", "process_batch"} - defined.keys()
    return names | hooks | {node.name for node in inner if isinstance(node, _Definition)}


def _scopes(file: Path, tree: ast.Module) -> Iterator[_Scope]:
    pending: list[tuple[ast.AST, _Scope, frozenset[str]]] = [(tree, top := _Scope(file, frozenset()), frozenset())]
    yield top
    while pending:
        node, scope, classes = pending.pop()
        scope.uses.update(_names(node))
        scope.lines.update([node.lineno] if isinstance(node, ast.Import | ast.ImportFrom | ast.Call) else [])
        body: list[ast.stmt] = []
        if isinstance(node, ast.ClassDef):
            classes |= {node.name}
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and scope is top:
            yield (inner := _Scope(file, classes | _own_name(node)))
            body = node.body
            pending += [(statement, inner, classes) for statement in body]
        pending += [(child, scope, classes) for child in ast.iter_child_nodes(node) if child not in body]


def _own_name(node: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str]:
    """None where Python calls it unnamed, or where a decorator may have put it in a registry."""
    decorators = map(ast.unparse, node.decorator_list)
    is_registered = not all(any(plain in it for plain in _PLAIN_DECORATORS) for it in decorators)
    return set() if is_registered or node.name.startswith("__") else {node.name}


def _names(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(name, ast.Load()) | ast.Attribute(attr=name) | ast.alias(name, str()):
            return [name]
        case ast.Call(ast.Name("getattr"), [_, ast.Constant(str(name)), *_]):
            return [name]
    return []
