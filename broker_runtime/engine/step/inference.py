"""Which expressions in a brick's text can only give a flat value, so that no packet need be tested for it."""

import ast
from collections.abc import Collection
from enum import IntEnum

from broker_runtime.data.codec.referred import LONGEST_TEXT, is_flat

_CONVERSIONS = {"bool", "float", "int", "len"}  # each gives a number of its own class, whatever it is given
_ON_NUMBERS = {"abs", "max", "min", "round"}
_LONGEST_PIECES = LONGEST_TEXT // 2  # of the fixed text in an f-string


class Kind(IntEnum):
    UNKNOWN = 0
    FLAT = 1
    NUMBER = 2  # exactly a bool, an int or a float


class Inference:
    def __init__(self, nodes: list[ast.AST], hidden: Collection[str], packet: str, changes: Collection[str]) -> None:
        """`nodes` are a function's. `hidden` are the names that something else may bind.

        `packet` is the name of a dict whose values are flat, but for the fields in `changes`; or it is empty.
        """
        self._hidden, self._packet, self._changes = hidden, packet, changes
        self._bindings: dict[str, list[ast.AST | None]] = {}
        parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        for node in nodes:
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self._bindings.setdefault(node.id, []).append(parents.get(node))
        self._locals: dict[str, Kind] = {}

    def kind_of(self, node: ast.AST | None) -> Kind:
        match node:
            case ast.Constant(value):
                return Kind.NUMBER if isinstance(value, int | float) else Kind(is_flat(value))
            case ast.Name(name):
                return self._of_local(name)
            case ast.Subscript(ast.Name(self._packet), ast.Constant(field)):
                return Kind(field not in self._changes)
            case ast.IfExp(_, one, other):
                return self._weakest([one, other])
            case ast.BoolOp(_, values):
                return self._weakest(values)
            case ast.Compare(left, _, others) if self._weakest([left, *others]):
                return Kind.NUMBER
            case ast.UnaryOp(operator, value) if isinstance(operator, ast.Not) or self._are_numbers([value]):
                return Kind.NUMBER
            case ast.BinOp() if self._is_arithmetic(node):
                return Kind.NUMBER
            case ast.Call(function, arguments, []) if self._is_builtin(function, _CONVERSIONS) or (
                self._is_builtin(function, _ON_NUMBERS) and self._are_numbers(arguments)
            ):
                return Kind.NUMBER
            case ast.JoinedStr(parts):
                return Kind(self._is_short_text(parts))
        return Kind.UNKNOWN

    def _weakest(self, nodes: list[ast.expr]) -> Kind:
        return min(map(self.kind_of, nodes), default=Kind.UNKNOWN)

    def _are_numbers(self, nodes: list[ast.expr]) -> bool:
        return self._weakest(nodes) == Kind.NUMBER

    def _is_arithmetic(self, node: ast.BinOp) -> bool:
        """Beside a float, any flat value but a number raises. `%` would format a text, and a power may be complex."""
        sides = [node.left, node.right]
        has_float = any(isinstance(side, ast.Constant) and isinstance(side.value, float) for side in sides)
        if isinstance(node.op, ast.Add | ast.Sub | ast.Mult | ast.Div | ast.FloorDiv):
            return self._weakest(sides) >= (Kind.FLAT if has_float else Kind.NUMBER)
        return isinstance(node.op, ast.Mod) and self._are_numbers(sides)

    def _is_short_text(self, parts: list[ast.expr]) -> bool:
        fixed = "".join(str(part.value) for part in parts if isinstance(part, ast.Constant))
        filled = [part for part in parts if isinstance(part, ast.FormattedValue)]
        are_digits = all(not part.format_spec and self._are_numbers([part.value]) for part in filled)
        return are_digits and is_flat(fixed) and len(fixed) < _LONGEST_PIECES

    def _is_builtin(self, function: ast.expr, names: Collection[str]) -> bool:
        name = function.id if isinstance(function, ast.Name) else ""
        return name in names and name not in self._hidden and name not in self._bindings

    def _of_local(self, name: str) -> Kind:
        if name not in self._locals:
            self._locals[name] = Kind.UNKNOWN  # for a binding that refers to itself
            if name in self._bindings and name not in self._hidden:
                self._locals[name] = min(map(self._of_binding, self._bindings[name]))
        return self._locals[name]

    def _of_binding(self, statement: ast.AST | None) -> Kind:
        match statement:
            case ast.Assign(_, value):
                return self.kind_of(value)
            case ast.For(_, ast.Call(function)) if self._is_builtin(function, ("range",)):
                return Kind.NUMBER
        return Kind.UNKNOWN
