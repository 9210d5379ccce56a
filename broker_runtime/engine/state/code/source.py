"""The syntax of the user's modules, with each name resolved to a variable."""

import ast
import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType

Function = ast.FunctionDef | ast.AsyncFunctionDef
LOCAL = "@"  # the variable of a local is NAME@FUNCTION; that of a global, an attribute or a key is its name
OWNERS = ("self", "cls")


@dataclass(eq=False)
class Scope:
    """A module, with the bodies of its classes; or a function."""

    imports: dict[str, str]  # of the module: the dotted name that each imported name stands for
    function: Function | ast.Lambda | None = None
    parent: "Scope | None" = None
    locals: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        return getattr(self.function, "name", "")

    @property
    def parameters(self) -> list[str]:
        """Without `self`."""
        arguments = self.function and self.function.args
        named = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs] if arguments else []
        return [each.arg for each in named if each.arg not in OWNERS]

    def variable(self, name: str) -> str:
        if name in self.locals:
            return f"{name}{LOCAL}{id(self)}"
        return self.parent.variable(name) if self.parent else name

    def variable_of(self, node: ast.AST) -> str:
        """Empty for an expression that is no variable."""
        match node:
            case ast.Name(name):
                return self.variable(name)
            case ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(str(name))):
                return name
        return ""

    def dotted(self, node: ast.AST) -> str:
        """Such as "numpy.random.rand" for `np.random.rand`. It begins with a dot where the root is not imported."""
        match node:
            case ast.Name(name):
                return self.imports.get(name, f".{name}")
            case ast.Attribute(value, name):
                return f"{self.dotted(value)}.{name}"
        return ""


class Source:
    def __init__(self, modules: Iterable[ModuleType]) -> None:
        self.nodes: list[tuple[ast.AST, Scope]] = []
        self.functions: dict[str, list[Scope]] = defaultdict(list)
        self.classes: dict[str, list[ast.ClassDef]] = defaultdict(list)
        self.imports: dict[str, dict[str, str]] = {}  # by module
        self.is_whole = True  # an image holds no text of a driver
        self._scopes: dict[ast.AST, Scope] = {}
        for module in modules:
            tree = syntax_of(module)
            self.is_whole &= tree is not None
            self.imports[module.__name__] = {}
            self._read(tree or ast.Module([], []), Scope(self.imports[module.__name__]))
        self.called = {callee(node) for node, _ in self.nodes if isinstance(node, ast.Call)}
        self.stored = {name for node, scope in self.nodes if (name := _stored_name(node, scope))}

    def scope_of(self, function: ast.AST) -> Scope:
        return self._scopes[function]

    def _read(self, tree: ast.AST, scope: Scope) -> None:
        pending = [(tree, scope)]
        while pending:
            node, scope = pending.pop()
            self.nodes.append((node, scope))
            if isinstance(node, Function | ast.Lambda):
                own = self._scopes[node] = Scope(scope.imports, node, scope, _locals_of(node))
                if own.name:
                    self.functions[own.name].append(own)
                # Defaults and decorators are worked out where the function is defined.
                pending += [(part, scope) for part in (node.args, *getattr(node, "decorator_list", ()))]
                pending += [(part, own) for part in (node.body if isinstance(node.body, list) else [node.body])]
                continue
            if isinstance(node, ast.ClassDef):
                self.classes[node.name].append(node)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                scope.imports.update(_imported(node))
            pending += [(child, scope) for child in ast.iter_child_nodes(node) if not isinstance(child, _NO_MEANING)]


_NO_MEANING = (ast.expr_context, ast.operator, ast.cmpop)


def syntax_of(module: ModuleType) -> ast.Module | None:
    with suppress(OSError, SyntaxError, ValueError, TypeError), open(inspect.getfile(module), "rb") as file:  # noqa: PTH123
        return _parse(file.read())
    return None


@cache
def _parse(text: bytes) -> ast.Module:
    return ast.parse(text)


def callee(call: ast.Call) -> str:
    """The last word of what is called."""
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def arguments_of(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def bare(variable: str) -> str:
    return variable.partition(LOCAL)[0]


def as_asked(variable: str) -> str:
    """A closure's cell or a default knows its name, but not its function. It asks for NAME@."""
    return "".join(variable.partition(LOCAL)[:2])


def own_nodes(function: ast.AST) -> Iterator[ast.AST]:
    """All in its body, but for the bodies of the functions that it defines."""
    pending = list(ast.iter_child_nodes(function))
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, Function | ast.Lambda):
            pending += ast.iter_child_nodes(node)


def _locals_of(function: ast.AST) -> set[str]:
    names, outer = set(), set()
    for node in own_nodes(function):
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name):
                names.add(name)
            case ast.Global(declared) | ast.Nonlocal(declared):
                outer.update(declared)
    return names - outer


def _imported(statement: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
    for alias in statement.names:
        if isinstance(statement, ast.ImportFrom):
            yield alias.asname or alias.name, f"{'.' * statement.level}{statement.module or ''}.{alias.name}"
        else:
            package = alias.name.partition(".")[0]
            yield alias.asname or package, alias.name if alias.asname else package


def _stored_name(node: ast.AST, scope: Scope) -> str:
    """The global or the attribute that this node sets."""
    match node:
        case ast.Attribute(attr=name, ctx=ast.Store()):
            return name
        case ast.Name(name, ast.Store()) if scope.variable(name) == name:
            return name
        case ast.Call(args=[_, ast.Constant(str(name)), _]) if callee(node) in ("setattr", "__setattr__"):
            return name
    return ""
