"""What a module's text says, without running it: what it imports, and which ports it can name."""

import ast
import functools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError", "Exception")
_GUARDS = ("TYPE_CHECKING", "__name__", "sys.platform", "sys.version_info", "os.name", "platform.system")
_NEVER_TUPLES = {"dict", "list", "str", "int", "float", "bool", "bytes", "len", "sum", "round", "sorted", "replace"}


@dataclass(frozen=True)
class Import:
    module: str
    names: tuple[str, ...]  # after `from module import`; each may be a submodule
    level: int
    line: int
    optional: bool  # the module gets by without it, or a run never comes to it


@dataclass(frozen=True)
class Source:
    imports: tuple[Import, ...] = ()
    ports: frozenset[str] | None = None  # None where a port may be computed


@functools.lru_cache(maxsize=1024)
def read_source(code: bytes) -> Source:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
        return Source(tuple(_imports(tree, False)), _ports(tree))
    except (SyntaxError, ValueError, RecursionError):
        return Source()  # the probe reports it, in the words of the brick's own Python


def _imports(node: ast.AST, optional: bool) -> Iterator[Import]:
    match node:
        case ast.Import(names):
            yield from (Import(alias.name, (), 0, node.lineno, optional) for alias in names)
        case ast.ImportFrom(module, names, level):
            yield Import(module or "", tuple(alias.name for alias in names), level, node.lineno, optional)
        case ast.Call(function, [ast.Constant(str(module)), *_]) if _called(function) in (
            "import_module",
            "__import__",
        ):
            yield Import(module.lstrip("."), (), len(module) - len(module.lstrip(".")), node.lineno, optional)
        case ast.Try(handlers=handlers):
            caught = " ".join(ast.unparse(handler.type) if handler.type else "Exception" for handler in handlers)
            optional = optional or any(error in caught for error in _IMPORT_ERRORS)
        case ast.With(items):
            optional = optional or any(error in ast.unparse(items[0]) for error in _IMPORT_ERRORS)
        case ast.If(test):
            optional = optional or any(guard in ast.unparse(test) for guard in _GUARDS)
    for child in ast.iter_child_nodes(node):
        yield from _imports(child, optional)


def _ports(tree: ast.AST) -> frozenset[str] | None:
    """A port is the second of a pair, or an argument of an emit."""
    nodes = list(ast.walk(tree))
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    annotations = {id(node.slice) for node in nodes if isinstance(node, ast.Subscript)}
    candidates: list[ast.expr] = []
    for node in nodes:
        match node:
            case ast.Tuple([_, port], ast.Load()) if id(node) not in annotations:
                candidates.append(port)
            case ast.Call(function, arguments, keywords) if _called(function) in ("emit", "emit_new_packet"):
                candidates += arguments[1:] + [k.value for k in keywords if k.arg in ("port", "stream", None)]
                candidates += [argument for argument in arguments if isinstance(argument, ast.Starred)]
            case ast.Return(ast.Call(function)) | ast.Yield(ast.Call(function)):
                name = _called(function)
                if name not in defined | _NEVER_TUPLES and not name[:1].isupper():
                    return None
            case (
                ast.YieldFrom()
                | ast.For(iter=ast.Call(ast.Attribute(attr="items") | ast.Name("zip")), target=ast.Name())
            ):
                return None
            case ast.Assign(value=ast.Attribute(attr="emit" | "emit_new_packet")):
                return None
    ports: set[str] = set()
    while candidates:
        match candidates.pop():
            case ast.IfExp(_, either, other):
                candidates += [either, other]
            case ast.Constant(value):
                ports |= {value} if isinstance(value, str) else set()
            case _:
                return None
    return frozenset(ports)


def _called(function: ast.expr) -> str:
    return getattr(function, "attr", None) or getattr(function, "id", "")
