"""The statements of the user's modules that can bear on one brick, told from their text.

A statement is left out only where that is sure: it does no more than define names, and nothing kept uses them.
The prober loads this too.
"""

import ast
import dis
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from types import CodeType

# What the runner reads from a brick's module.
_DECLARATIONS = ("ALIGNED", "OUTPUT_FIELDS", "PORTS", "TRANSIENT", "__getattr__")
# With these, code can come at names that it does not spell. A pickled model names its classes.
_REFLECTION = {
    "globals", "locals", "vars", "dir", "eval", "exec", "__import__", "import_module", "resolve_name", "__file__",
    "__globals__", "__subclasses__", "getmembers", "getmodule", "getsource", "currentframe", "_getframe", "runpy",
    "pickle", "cloudpickle", "dill", "joblib", "shelve", "read_pickle", "load_learner", "unsafe_load", "hydra",
}  # fmt: skip
# Calls, decorators and base classes that leave no trace but their result.
_HARMLESS = {
    "bool", "bytes", "dict", "float", "frozenset", "int", "len", "list", "range", "set", "sorted", "str", "tuple",
    "classmethod", "property", "staticmethod", "object", "Exception", "RuntimeError", "ValueError",
    "collections.namedtuple", "dataclasses.dataclass", "dataclasses.field", "datetime.date", "datetime.timedelta",
    "decimal.Decimal", "enum.Enum", "enum.IntEnum", "enum.StrEnum", "enum.auto", "functools.cache",
    "functools.cached_property", "functools.lru_cache", "logging.getLogger", "os.environ.get", "os.getenv",
    "pathlib.Path", "re.compile", "textwrap.dedent", "typing.NamedTuple", "typing.Protocol", "typing.TypeVar",
    "typing.TypedDict", "msgspec.Struct", "msgspec.field", "pydantic.BaseModel", "pydantic.Field",
    "broker_runtime.BrickBase", "broker_runtime.InletBrickBase",
}  # fmt: skip
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")


@dataclass(frozen=True)
class Reach:
    text: str  # with no comments, and in one layout
    variables: frozenset[str]  # of the environment, where the code spells their names
    # But for unused imports; none where the code may come at anything.
    statements: tuple[ast.stmt, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class _Statement:
    module: str
    node: ast.stmt
    defines: set[str] | None  # None where it may do more than that
    uses: set[str]
    is_reflective: bool


def reach(modules: Mapping[str, bytes], module: str, brick_names: Iterable[str]) -> Reach:
    """`modules` are by path. Names are not told apart by module, which can only keep too much."""
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = _statements({path: ast.parse(code) for path, code in sorted(modules.items())})
    except (SyntaxError, ValueError, RecursionError):  # it is for a newer Python
        return Reach(repr(sorted(modules.items())), frozenset())
    names = set(brick_names)
    kept = _kept(statements, names) if _defines_the_brick(statements, module, names) else statements
    text = "\n".join(f"{statement.module}: {ast.unparse(statement.node)}" for statement in kept)
    variables = frozenset(name for statement in kept for name in _variables(statement.node))
    if any(statement.is_reflective for statement in kept):
        return Reach(text, variables)
    used = {name for statement in kept for name in statement.uses}
    nodes = (it.node for it in kept if not isinstance(it.node, ast.Import) or _bound(it.node) & used)
    return Reach(text, variables, tuple(nodes))


def _defines_the_brick(statements: list[_Statement], module: str, names: set[str]) -> bool:
    """Or else the runner picks a function of any name."""
    endings = tuple(f"/{module.replace('.', '/')}{rest}" for rest in (".py", "/__init__.py"))
    candidates = {statement.module for statement in statements if f"/{statement.module}".endswith(endings)}
    defining = {statement.module for statement in statements if getattr(statement.node, "name", "") in names}
    return bool(candidates) and candidates <= defining


def _kept(statements: list[_Statement], brick_names: set[str]) -> list[_Statement]:
    wanted = {*brick_names, *_DECLARATIONS}
    while True:
        kept = [it for it in statements if it.defines is None or it.defines & wanted]
        if any(statement.is_reflective for statement in kept):
            return statements
        used = {name for statement in kept for name in statement.uses}
        if used <= wanted:
            return kept
        wanted |= used


def _statements(trees: dict[str, ast.Module]) -> list[_Statement]:
    own = {part for path in trees for part in path.removesuffix(".py").split("/")}
    imports = [pair for tree in trees.values() for node in ast.walk(tree) for pair in _imported(node)]
    own_modules = {name for name, origin in imports if origin.rpartition(".")[2] in own}
    found = []
    for path, tree in trees.items():
        nodes = [part for node in tree.body if not _is_main_block(node) for part in _one_name_each(node)]
        origins = _origins(nodes)
        for node in nodes:
            defines = _bound(node) if _only_defines(node, origins, own) else None
            uses, is_reflective = _uses(node, own_modules), _is_reflective(node, own_modules, own)
            found.append(_Statement(path, node, defines, uses, is_reflective))
    return found


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) == "__name__ == '__main__'"


def _one_name_each(node: ast.stmt) -> list[ast.stmt]:
    match node:
        case ast.Import(names):
            return [ast.copy_location(ast.Import([alias]), node) for alias in names]
        case ast.ImportFrom(module, names, level):
            return [ast.copy_location(ast.ImportFrom(module, [alias], level), node) for alias in names]
    return [node]


def _imported(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Each name that an import binds, with the dotted name of what it stands for."""
    match node:
        case ast.Import(names):
            for alias in names:
                top = alias.name.partition(".")[0]
                yield (alias.asname, alias.name) if alias.asname else (top, top)
        case ast.ImportFrom(module, names, level):
            yield from ((it.asname or it.name, f"{'.' * level}{module or ''}.{it.name}") for it in names)


def _bound(node: ast.AST) -> set[str]:
    """The module's names that a statement gives a value."""
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
            return {name}
        case ast.Expr(ast.Constant(str())):
            return {"__doc__"}
    inner = (name for child in ast.iter_child_nodes(node) for name in _bound(child))
    return {*(name for name, _ in _imported(node)), *inner}


def _origins(nodes: list[ast.stmt]) -> dict[str, str]:
    """What each name of a module stands for; "?" for one of its own, or one that is bound in two ways."""
    origins: dict[str, str] = {}
    for node in nodes:
        for name, origin in (dict.fromkeys(_bound(node), "?") | dict(_imported(node))).items():
            origins[name] = origin if origins.get(name, origin) == origin else "?"
    return origins


def _only_defines(node: ast.stmt, origins: dict[str, str], own: set[str]) -> bool:
    def are_harmless(named: Iterable[ast.expr]) -> bool:
        return all(_is_harmless(one, origins) for one in named)

    match node:
        case ast.Import() | ast.ImportFrom():
            # Importing a library may change how another works. What the user's own modules do is kept by itself.
            ((name, origin),) = _imported(node)
            quiet = {*sys.stdlib_module_names, *own, "", "broker_runtime"} - {"__future__"}
            return name != "*" and origin.partition(".")[0] in quiet
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            evaluated = filter(None, (node.args, node.returns))
            return are_harmless(node.decorator_list) and all(_is_plain(part, origins) for part in evaluated)
        case ast.ClassDef():
            has_plain_body = all(_only_defines(inner, origins, own) for inner in node.body)
            has_metaclass = any(keyword.arg in ("metaclass", None) for keyword in node.keywords)
            return has_plain_body and not has_metaclass and are_harmless([*node.decorator_list, *node.bases])
        case ast.Assign() | ast.AnnAssign():
            return _is_plain(node, origins)
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _is_plain(node: ast.AST, origins: dict[str, str]) -> bool:
    """Whether evaluating it changes nothing but names."""
    for part in ast.walk(node):
        match part:
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                return False
            case ast.Call(ast.Attribute(ast.Constant())):  # such as "a b".split()
                pass
            case ast.Call(function) if not _is_harmless(function, origins):
                return False
    return True


def _is_harmless(named: ast.expr, origins: dict[str, str]) -> bool:
    if isinstance(named, ast.Call):
        return _is_plain(named, origins)
    first, dot, rest = ast.unparse(named).partition(".")
    return f"{origins.get(first, first)}{dot}{rest}" in _HARMLESS


def _uses(node: ast.stmt, own_modules: set[str]) -> set[str]:
    names = set(global_names(compile(ast.Module([node], []), "", "exec", dont_inherit=True)))
    for part in ast.walk(node):
        match part:
            case ast.ImportFrom(names=aliases):
                names |= {alias.name for alias in aliases}
            case ast.Attribute(attr=name) if _root_of(part) in own_modules or name == "__doc__":
                names.add(name)
            case ast.arg(annotation=annotation) | ast.AnnAssign(annotation=annotation) if annotation:
                names |= names_in_annotation(annotation)
            case ast.FunctionDef(returns=annotation) | ast.AsyncFunctionDef(returns=annotation) if annotation:
                names |= names_in_annotation(annotation)
    return names - ({"__doc__"} if "__doc__" not in ast.unparse(node) else set())


def global_names(code: CodeType) -> Iterator[str]:
    """As the compiler sees them, so that a local variable is not taken for the brick of the same name."""
    yield from (it.argval for it in dis.get_instructions(code) if it.opname in _GLOBAL_LOADS)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from global_names(constant)


def names_in_annotation(annotation: ast.AST) -> set[str]:
    names = set()
    for part in ast.walk(annotation):
        match part:
            case ast.Name(name) | ast.Attribute(attr=name):
                names.add(name)
            case ast.Constant(str(text)):
                with suppress(SyntaxError, ValueError):
                    names |= names_in_annotation(ast.parse(text.strip(), mode="eval"))
    return names


def _root_of(node: ast.expr) -> str:
    return _root_of(node.value) if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _is_reflective(node: ast.stmt, own_modules: set[str], own: set[str]) -> bool:
    """Also where it hands one of the user's modules on as a whole."""
    parts = list(ast.walk(node))
    looked_into = {id(part.value) for part in parts if isinstance(part, ast.Attribute)}
    for part in parts:
        match part:
            case ast.Name(name) | ast.Attribute(attr=name) | ast.alias(name) if name in _REFLECTION:
                return True
            case ast.ImportFrom(str(module)) if module.partition(".")[0] in _REFLECTION:
                return True
            case ast.Attribute(ast.Name("torch"), "load") | ast.ImportFrom("torch", [ast.alias("load")]):
                return True
            case ast.Attribute(ast.Name("sys"), "modules") | ast.ImportFrom("sys", [ast.alias("modules")]):
                return True
            case ast.Attribute(attr="__dict__") if _root_of(part) in own_modules:
                return True
            case ast.Name(name, ast.Load()) if name in own_modules and id(part) not in looked_into:
                return True
            case ast.Attribute(attr=name) if name in own and _root_of(part) in own_modules:
                if id(part) not in looked_into:
                    return True
    return False


def _variables(node: ast.stmt) -> Iterator[str]:
    for part in ast.walk(node):
        match part:
            case ast.Subscript(source, ast.Constant(str(name))) | ast.Call(source, [ast.Constant(str(name)), *_]):
                if ast.unparse(source).removeprefix("os.") in ("environ", "environ.get", "getenv"):
                    yield name
