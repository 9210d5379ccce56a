"""Evaluates annotations, also those whose names a module binds only under `if TYPE_CHECKING:`."""

import inspect
import sys
import typing
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from broker_runtime.errors import RunError

T = TypeVar("T")


class Unimportable(type):
    """Stands for a name that only a type checker can import, and for all that is taken from it."""

    cause: str

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_") or name.isupper():
            raise AttributeError(name)
        return cls

    def __getitem__(cls, _: Any) -> Any:
        return cls


def hints_of(owner: Any, include_extras: bool = False) -> dict[str, Any]:
    own = {owner.__name__: owner} if isinstance(owner, type) else {}
    own |= {it.__name__: it for it in getattr(owner, "__type_params__", ())}
    return resolving(owner, lambda: typing.get_type_hints(owner, localns=own or None, include_extras=include_extras))


def resolving(owner: Any, evaluate: Callable[[], T], scopes: list[dict[str, Any]] | None = None) -> T:
    """Each name that `evaluate` lacks is bound in its module, where libraries that read annotations find it too."""
    while True:
        try:
            return evaluate()
        except NameError as error:
            if not any(_bind(owner, error.name or "", scope) for scope in scopes or _scopes(owner)):
                raise RunError(
                    f"An annotation of {owner.__name__} cannot be read: {error}. Import that name."
                ) from None


def _scopes(owner: Any) -> list[dict[str, Any]]:
    if isinstance(owner, type):
        return [vars(sys.modules[base.__module__]) for base in owner.__mro__ if base.__module__ in sys.modules]
    return [getattr(inspect.unwrap(owner), "__globals__", {})]


def _bind(owner: Any, name: str, scope: dict[str, Any]) -> bool:
    statements = [] if name in scope else list(_for_type_checkers(name, scope))
    for code in statements:
        try:
            resolving(owner, lambda code=code: exec(code, scope), [scope])  # type: ignore[misc]
        except Exception as error:
            scope.setdefault(name, Unimportable(name, (), {"cause": f"{type(error).__name__}: {error}"}))
    return bool(statements) and name in scope


def _for_type_checkers(name: str, scope: dict[str, Any]) -> Iterator[Any]:
    """The statements under `if TYPE_CHECKING:` that bind the name, compiled. The others may be slow, or fail."""
    import ast

    try:
        tree = ast.parse(inspect.getsource(sys.modules[scope["__name__"]]))
    except (KeyError, OSError, TypeError, SyntaxError):
        return

    def binds(node: ast.AST) -> bool:
        if isinstance(node, ast.alias):
            return (node.asname or node.name.partition(".")[0]) == name
        if isinstance(node, ast.Name):
            return node.id == name and isinstance(node.ctx, ast.Store)
        return isinstance(node, ast.ClassDef) and node.name == name

    for block in tree.body:
        if isinstance(block, ast.If) and "TYPE_CHECKING" in ast.unparse(block.test):
            for statement in (it for it in block.body if any(map(binds, ast.walk(it)))):
                yield compile(ast.Module([statement], []), scope.get("__file__", ""), "exec")
