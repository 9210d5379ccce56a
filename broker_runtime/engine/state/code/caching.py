"""Values that change, but not with the order of the packets: memos, and what is loaded at its first use.

Only the plain spellings of these are known. Any other counts as state.
"""

import ast
import re
from collections.abc import Iterator

from broker_runtime.engine.state.code.bindings import Binding
from broker_runtime.engine.state.code.source import LOCAL, OWNERS, Function, Scope, Source, as_asked, callee, own_nodes
from broker_runtime.engine.state.code.writing import Writing

_VARIES = re.compile(r"^(random|secrets|uuid|time|numpy\.random)\.|\.(now|utcnow|today|urandom|next)$")
_LOADS = re.compile(r"load|read|pretrained|model|pipeline|compile", re.IGNORECASE)
_EVICTS = ("pop", "popitem", "clear", "move_to_end")


class Caching:
    def __init__(self, source: Source, bindings: dict[str, list[Binding]], writing: Writing) -> None:
        self._source, self._bindings, self._writing = source, bindings, writing
        self._known: set[ast.AST] = set()  # the nodes that are part of such a spelling
        self.loaded_with: dict[str, set[str]] = {}  # for each name that is set at first use, all that are set with it
        self._by_loader: set[str] = set()
        memos = set()
        for node, scope in source.nodes:
            if isinstance(node, ast.If) and scope.parent:
                memos |= set(self._memo_in(node, scope))
                self._note_first_use(node, scope)
            elif isinstance(node, Function) and any("cached_property" in ast.dump(it) for it in node.decorator_list):
                self.loaded_with[node.name] = {node.name}
        self._memos = {as_asked(variable) for variable in memos if self._has_no_other_use(variable)}
        for node, scope in source.nodes:
            if isinstance(getattr(node, "ctx", None), ast.Store) and node not in self._known and _is_running(scope):
                self.loaded_with.pop(as_asked(scope.variable_of(node)), None)

    def is_memo(self, name: str) -> bool:
        return name in self._memos

    def is_loaded_once(self, name: str) -> bool:
        """It is set at its first use, and stays as it was set."""
        if name not in self.loaded_with or self._writing.surely_changes(name):
            return False
        return name in self._by_loader or not self._writing.may_change(name)

    def gives_alike(self, function: str) -> bool:
        """Whether it makes no difference that a cached function of this name is called once more."""
        for scope in self._source.functions.get(function, ()):
            assert scope.function
            for node in own_nodes(scope.function):
                if isinstance(node, ast.Global | ast.Nonlocal) or _varies(node, scope):
                    return False
            shared = [sites for name, sites in self._writing.sites.items() if not name.endswith(f"{LOCAL}{id(scope)}")]
            if {site for sites in shared for site in sites} & set(own_nodes(scope.function)):
                return False
        return not self._writing.surely_changes(function)

    def _memo_in(self, branch: ast.If, scope: Scope) -> Iterator[str]:
        """`if key not in memo: memo[key] = ...`, or `if key in memo: return memo[key]`."""
        match branch:
            case ast.If(ast.Compare(key, [ast.NotIn()], [memo]), body, []) if all(map(_is_assignment, body)):
                pass
            case ast.If(ast.Compare(key, [ast.In()], [memo]), [ast.Return(ast.Subscript(given))], []) if _equal(
                given, memo
            ):
                pass
            case _:
                return
        assert scope.function
        self._known.add(memo)
        for node in own_nodes(scope.function):
            if isinstance(node, ast.Assign) and self._follows_from(key, node.value, scope, scope.variable_of(memo)):
                self._known.update(it for it in node.targets if isinstance(it, ast.Subscript) and _equal(it.slice, key))
        yield scope.variable_of(memo)

    def _follows_from(self, key: ast.expr, node: ast.AST, scope: Scope, memo: str, depth: int = 0) -> bool:
        keys = [key, *(key.elts if isinstance(key, ast.Tuple) else ())]
        if any(_equal(node, each) for each in keys) or getattr(node, "id", "") in OWNERS:
            return True
        if scope.variable_of(node) == memo or _varies(node, scope) or depth > 8:
            return False
        if isinstance(node, ast.Name) and node.id in scope.locals:
            origins = [] if node.id in scope.parameters else self._bindings.get(scope.variable(node.id), [])
            is_option = node.id in scope.parameters[1:] and scope.name.startswith("process")
            return is_option or (
                bool(origins) and all(self._follows_from(key, it.value, scope, memo, depth + 1) for it in origins)
            )
        return all(self._follows_from(key, part, scope, memo, depth) for part in ast.iter_child_nodes(node))

    def _has_no_other_use(self, memo: str) -> bool:
        allowed, is_read = set(self._known), False
        for node, scope in self._source.nodes:
            match node:
                case ast.Subscript(value, ctx=ctx) if scope.variable_of(value) == memo:
                    is_read |= isinstance(ctx, ast.Load)
                    allowed |= {value} if node in self._known or not isinstance(ctx, ast.Store) else set()
                case ast.Attribute(value, method) if method in _EVICTS:
                    allowed.add(value)
        uses = {node for node, scope in self._source.nodes if _is_running(scope) and scope.variable_of(node) == memo}
        held = (sites for name, sites in self._writing.sites.items() if name != memo)
        changes_a_value = any(uses & set(ast.walk(site)) for sites in held for site in sites)
        aliases = (name for name, each in self._bindings.items() if any(uses & set(ast.walk(it.value)) for it in each))
        changes_an_alias = any(name != memo and name in self._writing.sites for name in aliases)
        rest = {node for node in uses - allowed if isinstance(getattr(node, "ctx", None), ast.Load)}
        return is_read and not (rest or changes_a_value or changes_an_alias)

    def _note_first_use(self, branch: ast.If, scope: Scope) -> None:
        """`if model is None: model = load(...)`."""
        asked = _asked_for(branch.test, scope)
        nodes = [node for statement in branch.body for node in ast.walk(statement)]
        stores = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
        variables = {scope.variable_of(node) for node in stores}
        calls = [callee(node) for node in nodes if isinstance(node, ast.Call)]
        if asked not in variables or not calls or branch.orelse or any(self._is_an_event(it, scope) for it in nodes):
            return
        self._known.update(stores)
        names = {as_asked(it) for it in variables if not it.endswith(f"{LOCAL}{id(scope)}") or it == asked}
        self.loaded_with |= dict.fromkeys(names, names)
        self._by_loader |= names if any(map(_LOADS.search, calls)) else set()

    def _is_an_event(self, node: ast.AST, scope: Scope) -> bool:
        """Something that makes the first packet special."""
        if isinstance(node, ast.Return | ast.Yield | ast.AugAssign) or _varies(node, scope):
            return True
        if isinstance(node, ast.Call):
            return callee(node).startswith("emit")
        return isinstance(node, ast.Name) and self._is_from_packet(node.id, scope, set())

    def _is_from_packet(self, name: str, scope: Scope, seen: set[str]) -> bool:
        if name not in scope.locals or (variable := scope.variable(name)) in seen:
            return False
        origins = self._bindings.get(variable, [])
        names = ((it, origin.scope) for origin in origins for it in ast.walk(origin.value) if isinstance(it, ast.Name))
        is_packet = [name] == scope.parameters[:1] and not origins
        return is_packet or any(self._is_from_packet(it.id, around, seen | {variable}) for it, around in names)


def _asked_for(test: ast.expr, scope: Scope) -> str | None:
    """The variable that the test finds unset."""
    match test:
        case ast.Compare(ast.Call(args=[_, ast.Constant(str(name)), *_]), [ast.Is()]):
            return name
        case ast.UnaryOp(ast.Not(), ast.Call(ast.Name("hasattr"), [_, ast.Constant(str(name))])):
            return name
        case ast.Compare(value, [ast.Is()], [ast.Constant(None)]) | ast.UnaryOp(ast.Not(), value):
            return scope.variable_of(value) or None
    return None


def _is_running(scope: Scope) -> bool:
    return scope.parent is not None and scope.name not in ("setup", "initialize", "__init__", "teardown")


def _is_assignment(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign)


def _varies(node: ast.AST, scope: Scope) -> bool:
    return isinstance(node, ast.Call) and callee(node) != "sleep" and bool(_VARIES.search(scope.dotted(node.func)))


def _equal(one: ast.AST, other: ast.AST) -> bool:
    return isinstance(one, ast.expr) and type(one) is type(other) and ast.unparse(one) == ast.unparse(other)
