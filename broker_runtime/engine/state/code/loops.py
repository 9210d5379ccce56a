"""Where a thread stands in its function: waiting for a job, at work on one, or in a loop that never ends."""

import ast
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from broker_runtime.engine.state.code.source import Function, callee, own_nodes

_TAKES = ("get", "get_nowait", "pop", "popleft")
_FILLS = ("add", "append", "extend", "update")


class Take(NamedTuple):
    """A call that may take a job from a queue, again and again."""

    queue: tuple[str, ...]  # a name and its attributes
    method: str
    working: frozenset[int]  # the lines on which the job is in hand
    carried: frozenset[str]  # the locals that outlast a round of the loop, and change in it


@cache
def takes_in(function: Function) -> list[Take]:
    takes = []
    loops = [node for node in own_nodes(function) if isinstance(node, ast.While | ast.For)]
    attributes = [node for node in own_nodes(function) if isinstance(node, ast.Attribute)]
    for node in sorted(attributes, key=lambda it: it.lineno):
        if node.attr in _TAKES and (queue := _dotted(node.value)):
            around = sorted((it for it in loops if node.lineno in _lines(it)), key=lambda it: it.lineno)
            if around:
                after = {line for line in _lines(around[0]) if line > (node.end_lineno or node.lineno)}
                takes.append(
                    Take(
                        queue, node.attr, frozenset(after - _idle_lines(around[0], node)), _carried(function, around[0])
                    )
                )
    return takes


def loops_for_ever(function: Function, line: int) -> bool:
    """Whether the line is in a `while` loop that only a flag ends, or leads to one."""
    for loop in own_nodes(function):
        if isinstance(loop, ast.While) and line <= (loop.end_lineno or 0) and not isinstance(loop.test, ast.Compare):
            exits = [it for it in ast.walk(loop) if isinstance(it, ast.Break | ast.Return)]
            flagged = [it for branch in ast.walk(loop) if _tests_a_flag(branch) for it in ast.walk(branch)]
            if all(it in flagged for it in exits):
                return True
    return False


def _tests_a_flag(node: ast.AST) -> bool:
    words = ("stop", "terminat", "clos", "shut", "is_set", "wait", "running")
    return isinstance(node, ast.If) and any(word in ast.unparse(node.test) for word in words)


def _idle_lines(loop: ast.AST, take: ast.Attribute) -> set[int]:
    """Where it has found the queue empty, and the pause at the end of a round in which it may have."""
    idle: set[int] = set()
    for node in ast.walk(loop):
        if isinstance(node, ast.Try) and any(take.lineno in _lines(it) for it in node.body):
            empties = [it for it in node.handlers if it.type and ast.unparse(it.type).endswith(("Empty", "IndexError"))]
            idle.update(line for handler in empties for line in _lines(handler))
        if isinstance(node, ast.If) and any(take.lineno in _lines(it) for it in node.body):
            idle.update(line for statement in node.orelse for line in _lines(statement))
    last = loop.body[-1]  # type: ignore[attr-defined]
    is_pause = (
        isinstance(last, ast.Expr) and isinstance(last.value, ast.Call) and callee(last.value) in ("sleep", "wait")
    )
    return idle | set(_lines(last) if is_pause else ())


def _carried(function: Function, loop: ast.While | ast.For) -> frozenset[str]:
    earlier = (it for it in own_nodes(function) if isinstance(it, ast.Name) and it.lineno < loop.lineno)
    made_before = {it.id for it in earlier if isinstance(it.ctx, ast.Store)}
    made_before -= {
        name for it in own_nodes(function) if isinstance(it, ast.Global | ast.Nonlocal) for name in it.names
    }
    return frozenset(made_before.intersection(_changed_in(loop)))


def _changed_in(loop: ast.AST) -> Iterator[str]:
    for node in ast.walk(loop):
        match node:
            case ast.Name(name, ast.Store()) | ast.Subscript(ast.Name(name), ctx=ast.Store()):
                yield name
            case ast.Call(ast.Attribute(ast.Name(name), method)) if method in _FILLS:
                yield name


def _dotted(node: ast.AST) -> tuple[str, ...]:
    if isinstance(node, ast.Attribute) and (owner := _dotted(node.value)):
        return *owner, node.attr
    return (node.id,) if isinstance(node, ast.Name) else ()


def _lines(node: ast.stmt | ast.ExceptHandler) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)
