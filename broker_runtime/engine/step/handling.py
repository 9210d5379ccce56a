"""What a brick's text proves about the dicts that it takes and gives. All else is taken to be false."""

import ast
import inspect
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from broker_runtime.engine.state.code.source import syntax_of
from broker_runtime.engine.step.inference import Inference

_SEES_LOCALS = {"locals", "vars", "eval", "exec", "breakpoint", "_getframe", "currentframe", "set_trace"}
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.GeneratorExp)


class Handling(Struct, frozen=True):
    borrows: bool = False  # it does no more with its packet than read fields, set `changes`, and give it on
    changes: frozenset[str] = frozenset()
    sets: frozenset[str] = frozenset()  # the fields to which it gives a value, in any dict that it may give
    gives_own: bool = False  # each result is None, or a dict that nobody else holds
    forwards: bool = False  # a result may have its packet's fields
    gives_all: bool = False  # each result has all of `sets`
    gives_none: bool = False  # each result is None
    doubts: frozenset[str] = frozenset()  # those of `sets` whose values may not be flat
    doubts_of_flat: frozenset[str] = frozenset()  # the same, where its packet is flat


def handling_of(process: Any, takes_packet: bool) -> Handling:
    """`process` is called with the packet first; or with none, and then yields its results."""
    function = _syntax(process.__func__ if inspect.ismethod(process) else process)
    if function is None or takes_packet == inspect.isgeneratorfunction(process):
        return Handling()
    outer = {*process.__globals__, *process.__code__.co_freevars}
    return handling_in(function, takes_packet, inspect.ismethod(process), outer)


def handling_in(function: ast.FunctionDef, takes_packet: bool, is_method: bool, outer: Iterable[str] = ()) -> Handling:
    """`outer` are the names that are bound around it."""
    parameters = [*function.args.posonlyargs, *function.args.args][is_method:]
    named = {getattr(node, "id", "") or getattr(node, "attr", "") for node in ast.walk(function)}
    if named & _SEES_LOCALS or (takes_packet and not parameters):
        return Handling()
    return _Reading(function, parameters[0].arg if takes_packet else "", outer).handling()


def _syntax(function: Any) -> ast.FunctionDef | None:
    module = sys.modules.get(function.__globals__.get("__name__", "")) if inspect.isfunction(function) else None
    if module is None or getattr(module, "__file__", None) != function.__code__.co_filename:
        return None
    place = function.__code__.co_name, function.__code__.co_firstlineno
    functions = (it for it in ast.walk(syntax_of(module) or ast.Module([], [])) if isinstance(it, ast.FunctionDef))
    return next((it for it in functions if (it.name, it.lineno) == place), None)


class _Reading:
    def __init__(self, function: ast.FunctionDef, packet: str, outer: Iterable[str]) -> None:
        self._packet = packet
        self._nodes = [node for statement in function.body for node in ast.walk(statement)]
        self._parents = {child: node for node in self._nodes for child in ast.iter_child_nodes(node)}
        self._inner = {it for node in self._nodes if isinstance(node, _SCOPES) for it in ast.walk(node)}
        self._values: list[tuple[str, ast.expr | None]] = []  # that it gives to fields
        self._displays: list[ast.Dict] = []
        self._forwards = False
        parameters = (it.arg for it in ast.walk(function) if isinstance(it, ast.arg))
        inner = (it.id for it in self._inner if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store))
        self._hidden = {*outer, *parameters, *inner, *(name or "" for it in self._nodes for name in _bound_by(it))}

    @property
    def _sets(self) -> frozenset[str]:
        return frozenset(field for field, _ in self._values)

    def handling(self) -> Handling:
        borrows = bool(self._packet) and self._is_kept_to_itself(self._packet)
        changes = self._sets
        own = [node for node in self._nodes if node not in self._inner]
        kinds = ast.Return if self._packet else (ast.Yield, ast.YieldFrom)
        results = [node for node in own if isinstance(node, kinds)]
        named = bool(self._packet)
        gives_own = all(not isinstance(it, ast.YieldFrom) and self._is_own(it.value, named) for it in results)
        gives_own &= borrows or not self._forwards
        written = [{getattr(key, "value", None) for key in display.keys} for display in self._displays]
        gives_all = not self._forwards and all(fields == self._sets for fields in written)
        gives_none = gives_own and not (self._forwards or self._displays)
        doubts = self._doubts("", changes), self._doubts(self._packet if borrows else "", changes)
        return Handling(borrows, changes, self._sets, gives_own, self._forwards, gives_all, gives_none, *doubts)

    def _doubts(self, flat_packet: str, changes: frozenset[str]) -> frozenset[str]:
        inference = Inference(self._nodes, self._hidden, flat_packet, changes)
        return frozenset(field for field, value in self._values if not inference.kind_of(value))

    def _is_own(self, value: ast.expr | None, named: bool) -> bool:
        """A generator goes on after its result, so that must have no name; nor may an inlet's be None."""
        match value:
            case None | ast.Constant(None):
                return named
            case ast.IfExp(_, one, other):
                return self._is_own(one, named) and self._is_own(other, named)
            case ast.Dict(keys, values):
                self._displays.append(value)
                pairs = zip(keys, values, strict=True)
                return all(self._note_field(key, item) if key else self._is_packet(item) for key, item in pairs)
            case ast.BinOp(left, ast.BitOr(), ast.Dict() as right):
                return self._is_packet(left) and self._is_own(right, named)
            case ast.Name(name) if named:
                return self._is_packet(value) or self._is_own_local(name)
        return False

    def _is_packet(self, value: ast.expr) -> bool:
        found = isinstance(value, ast.Name) and value.id == self._packet
        self._forwards |= found
        return found

    def _is_own_local(self, name: str) -> bool:
        """One that is only ever given a new dict."""
        bindings = [self._parents[use] for use in self._uses(name) if isinstance(use.ctx, ast.Store)]
        values = [it.value for it in bindings if isinstance(it, ast.Assign) and len(it.targets) == 1]
        is_new = len(values) == len(bindings) > 0 and all(self._is_own(value, named=False) for value in values)
        return is_new and self._is_kept_to_itself(name, may_be_bound=True)

    def _is_kept_to_itself(self, name: str, may_be_bound: bool = False) -> bool:
        if any(name in _bound_by(node) for node in self._nodes):
            return False
        return all(
            use not in self._inner and (self._is_harmless(use) if isinstance(use.ctx, ast.Load) else may_be_bound)
            for use in self._uses(name)
        )

    def _is_harmless(self, use: ast.expr) -> bool:
        match parent := self._parents.get(use):
            case ast.Subscript(value, key, ast.Store()) if value is use:
                statement = self._parents.get(parent)
                return self._note_field(key, statement.value if isinstance(statement, ast.Assign) else None)
            case ast.Subscript(value, _, ast.Load()):
                return value is use
            case ast.Attribute(attr="get"):
                return getattr(self._parents.get(parent), "func", None) is parent
            case ast.Compare(ast.Constant(), [ast.In() | ast.NotIn()]) | ast.Return() | ast.FormattedValue():
                return True
            case ast.Dict(keys, values):
                return keys[values.index(use)] is None if use in values else False
            case ast.BinOp(_, ast.BitOr(), ast.Dict()):
                return True
            case ast.IfExp(test):
                return test is use or self._is_harmless(parent)
        return False

    def _note_field(self, key: ast.expr, value: ast.expr | None) -> bool:
        if isinstance(key, ast.Constant) and isinstance(key.value, str) and key.value.isprintable():
            self._values.append((key.value, value))
            return True
        return False

    def _uses(self, name: str) -> Iterator[ast.Name]:
        return (node for node in self._nodes if isinstance(node, ast.Name) and node.id == name)


def _bound_by(node: ast.AST) -> list[str | None]:
    """The names that it binds, or declares, other than by an `ast.Name`."""
    declared = node.names if isinstance(node, ast.Global | ast.Nonlocal) else []
    return [*declared, *(getattr(node, attribute, None) for attribute in ("name", "asname", "rest"))]
