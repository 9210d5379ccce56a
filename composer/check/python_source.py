"""What a module's text says, without running it: what it imports, and which ports it can name."""

import ast
import functools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError", "Exception")
_IMPORTERS = ("import_module", "__import__")
_EMITTERS = ("emit", "emit_new_packet")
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
class ModuleFacts:
    imports: tuple[Import, ...] = ()
    ports: frozenset[str] | None = None  # None where a port may be computed


@functools.lru_cache(maxsize=1024)
def read_source(code: bytes) -> ModuleFacts:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
        return ModuleFacts(tuple(_imports(tree, False)), _ports(tree))
    except (SyntaxError, ValueError, RecursionError):
        return ModuleFacts()  # the probe reports it, in the words of the brick's own Python


def _imports(node: ast.AST, optional: bool) -> Iterator[Import]:
    match node:
        case ast.Import(names):
            yield from (Import(alias.name, (), 0, node.lineno, optional) for alias in names)
        case ast.ImportFrom(module, names, level):
            yield Import(module or "", tuple(alias.name for alias in names), level, node.lineno, optional)
        case ast.Call(function, [ast.Constant(str(module)), *_]) if _called(function) in _IMPORTERS:
            yield Import(module.lstrip("."), (), len(module) - len(module.lstrip(".")), node.lineno, optional)
    optional = optional or _guards_imports(node)
    for child in ast.iter_child_nodes(node):
        yield from _imports(child, optional)


def _guards_imports(node: ast.AST) -> bool:
    match node:
        case ast.Try(handlers=handlers):
            caught = " ".join(ast.unparse(handler.type) if handler.type else "Exception" for handler in handlers)
            return any(error in caught for error in _IMPORT_ERRORS)
        case ast.With(items):
            return any(error in ast.unparse(items[0]) for error in _IMPORT_ERRORS)
        case ast.If(test):
            return any(guard in ast.unparse(test) for guard in _GUARDS)
    return False


def _ports(tree: ast.AST) -> frozenset[str] | None:
    nodes = list(ast.walk(tree))
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    if any(_hides_a_port(node, defined) for node in nodes):
        return None
    values = [value for port in _port_expressions(nodes) for value in _alternatives(port)]
    constants = [value.value for value in values if isinstance(value, ast.Constant)]
    if len(constants) < len(values):
        return None
    return frozenset(constant for constant in constants if isinstance(constant, str))


def _hides_a_port(node: ast.AST, defined: set[str]) -> bool:
    """Whether it may send a pair that is made where we cannot see."""
    match node:
        case ast.Return(ast.Call(function)) | ast.Yield(ast.Call(function)):
            name = _called(function)
            return name not in defined | _NEVER_TUPLES and not name[:1].isupper()
        case ast.For(iter=ast.Call(ast.Attribute(attr="items") | ast.Name("zip")), target=ast.Name()):
            return True
        case ast.Assign(value=ast.Attribute(attr=name)):
            return name in _EMITTERS
    return isinstance(node, ast.YieldFrom)


def _port_expressions(nodes: list[ast.AST]) -> Iterator[ast.expr]:
    """A port is the second of a pair, or an argument of an emit."""
    annotations = {id(node.slice) for node in nodes if isinstance(node, ast.Subscript)}
    for node in nodes:
        match node:
            case ast.Tuple([_, port], ast.Load()) if id(node) not in annotations:
                yield port
            case ast.Call(function, arguments, keywords) if _called(function) in _EMITTERS:
                yield from arguments[1:]
                yield from (argument for argument in arguments if isinstance(argument, ast.Starred))
                yield from (keyword.value for keyword in keywords if keyword.arg in ("port", "stream", None))


def _alternatives(value: ast.expr) -> list[ast.expr]:
    return _alternatives(value.body) + _alternatives(value.orelse) if isinstance(value, ast.IfExp) else [value]


def _called(function: ast.expr) -> str:
    return getattr(function, "attr", None) or getattr(function, "id", "")
