"""Which values the code changes in place once `setup` is over. Whatever is not known to only read may write."""

import ast
from collections.abc import Iterator

from broker_runtime.engine.state.code.bindings import Binding
from broker_runtime.engine.state.code.source import (
    OWNERS,
    Scope,
    Source,
    arguments_of,
    as_asked,
    callee,
    own_nodes,
)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


TRAINS = _words("fit partial_fit fit_transform fit_predict backward train_on_batch learn_one learn_many train")
_CHANGES = TRAINS | _words(
    "add append appendleft clear discard extend extendleft fill insert move_to_end pop popitem popleft put remove "
    "reverse rotate setdefault sort subtract update write"
)
_CHANGES_ARGUMENT = _words("at copyto delattr heappop heappush heappushpop heapreplace insort next setattr shuffle")
_GIVES_PART = _words(
    "asarray enumerate get getattr items iter max min ravel reshape reversed sorted squeeze transpose values view zip"
)
_GIVES_NEW = _words(
    "abs all any argmax argmin argpartition argsort astype bisect bisect_left bisect_right bool choice clip "
    "concatenate copy cosine_similarity count decision_function decode deepcopy dict dot dumps einsum emit "
    "emit_new_packet encode endswith exp find findall float format frozenset hash index info inner int intersection "
    "isin isinstance issubset item join keys kneighbors len list log lower match matmul mean median merge norm "
    "predict predict_proba print query range repr round score search searchsorted set split sqrt stack startswith "
    "std str strip sub sum take to_dict tobytes tolist transform tuple type union unique upper warning where"
)


class Writing:
    def __init__(self, source: Source, bindings: dict[str, list[Binding]]) -> None:
        self._source, self._bindings = source, bindings
        self._changing_methods = {name for name, each in source.functions.items() if any(map(_changes_self, each))}
        self.sites: dict[str, list[ast.AST]] = {}  # where each variable is surely changed, under its own name
        self.rebound: set[str] = set()
        surely, maybe = set[str](), set[str]()
        for node, scope in source.nodes:
            if scope.parent and scope.name not in ("setup", "initialize"):
                for changed, sure in self._changed_by(node, scope):
                    (surely if sure else maybe).update(self._aliases(changed, scope))
                    if sure:
                        self.sites.setdefault(scope.variable_of(changed), []).append(node)
                if isinstance(getattr(node, "ctx", None), ast.Store):
                    self.rebound.add(as_asked(scope.variable_of(node)))
        maybe |= {name for name, each in bindings.items() if any(_grows_when_read(it.value) for it in each)}
        self._surely, self._maybe = self._with_origins(surely), self._with_origins(surely | maybe)

    def surely_changes(self, name: str) -> bool:
        return name in self._surely

    def may_change(self, name: str) -> bool:
        return name in self._maybe or not (name and self._source.is_whole and self._source.imports)

    def _changed_by(self, node: ast.AST, scope: Scope) -> Iterator[tuple[ast.expr, bool]]:
        """The expressions whose values this node changes, each with whether that is sure."""
        match node:
            case ast.Attribute(value, ctx=ast.Store() | ast.Del()) | ast.Subscript(value, ctx=ast.Store() | ast.Del()):
                yield value, True
            case ast.AugAssign(target):
                yield target, not isinstance(target, ast.Name)
            case ast.keyword("out", value):
                yield value, True
            case ast.Call():
                yield from self._changed_by_call(node, scope)

    def _changed_by_call(self, call: ast.Call, scope: Scope) -> Iterator[tuple[ast.expr, bool]]:
        name = callee(call)
        is_own = name in self._source.functions or name in self._source.classes
        only_reads = name in _GIVES_NEW | _GIVES_PART and not any(it.arg == "inplace" for it in call.keywords)
        if isinstance(call.func, ast.Attribute) and (is_own or not only_reads):
            yield call.func.value, name in _CHANGES or name in self._changing_methods
        if not (is_own or only_reads):
            yield call.func, False  # it may be a bound method that was kept
        if name in _CHANGES_ARGUMENT and call.args:
            yield call.args[0], True
        elif not (is_own or only_reads or name in _CHANGES):
            yield from ((argument, False) for argument in arguments_of(call))

    def _aliases(self, node: ast.AST, scope: Scope) -> Iterator[str]:
        """The variables whose value this expression may be, or be a part of."""
        if isinstance(node, ast.BinOp | ast.Compare | ast.JoinedStr) or getattr(node, "id", "") in OWNERS:
            return
        if variable := scope.variable_of(node):
            yield variable
        parts: list[ast.AST] = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Subscript):
            parts = [node.value]
        elif isinstance(node, ast.Call) and callee(node) in self._source.functions:
            parts = [node.func]
        elif isinstance(node, ast.Call) and callee(node) in _GIVES_NEW:
            parts = []
        for part in parts:
            yield from self._aliases(part, scope)

    def _with_origins(self, changed: set[str]) -> set[str]:
        found, pending = set(changed), list(changed)
        while pending:
            for binding in self._bindings.get(pending.pop(), ()):
                origins = set() if binding.inside else set(self._aliases(binding.value, binding.scope)) - found
                found |= origins
                pending += origins
        return set(map(as_asked, found))


def _grows_when_read(value: ast.expr) -> bool:
    return any(isinstance(node, ast.Call) and callee(node) == "defaultdict" for node in ast.walk(value))


def _changes_self(method: Scope) -> bool:
    assert method.function
    for node in own_nodes(method.function):
        is_store = isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store | ast.Del)
        changed = node.func if isinstance(node, ast.Call) and callee(node) in _CHANGES else node if is_store else None
        while isinstance(changed, ast.Attribute | ast.Subscript):
            changed = changed.value
        if getattr(changed, "id", "") in OWNERS:
            return True
    return False
