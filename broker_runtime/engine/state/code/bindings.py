"""Which expressions each variable gets its value from: by assignment, in a loop, as an argument or as a result."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from broker_runtime.engine.state.code.source import Function, Scope, Source, arguments_of, callee

_RECORDS = ("dict", "SimpleNamespace")
_FILLING = ("add", "append", "appendleft", "extend", "insert", "update", "setdefault", "put", "fit")


class Binding(NamedTuple):
    value: ast.expr
    scope: Scope
    inside: bool = False  # the value goes into what the variable holds


def bindings_of(source: Source) -> dict[str, list[Binding]]:
    found = defaultdict(list)
    for node, scope in source.nodes:
        for variable, binding in _bound_by(node, scope, source):
            found[variable].append(binding)
    found.pop("", None)
    return dict(found)


def binds_by_name(node: ast.AST, source: Source) -> bool:
    """A record or an object of the user's. Each of its parts is a variable of its own."""
    if isinstance(node, ast.Dict):
        return all(isinstance(key, ast.Constant) and isinstance(key.value, str) for key in node.keys)
    if isinstance(node, ast.Call):
        return callee(node) in source.classes or (callee(node) in _RECORDS and not node.args)
    return False


def _bound_by(node: ast.AST, scope: Scope, source: Source) -> Iterator[tuple[str, Binding]]:
    match node:
        case ast.Assign(targets, value):
            for target in targets:
                yield from _assigned(target, value, scope)
        case ast.AnnAssign(target, value=ast.expr() as value) | ast.AugAssign(target, value=value):
            yield from _assigned(target, value, scope)
        case ast.NamedExpr(target, value) | ast.withitem(value, ast.expr() as target):
            yield from _assigned(target, value, scope)
        case ast.For(target, value) | ast.AsyncFor(target, value) | ast.comprehension(target, value):
            yield from _assigned(target, value, scope)
        case ast.Return(ast.expr() as value) | ast.Yield(ast.expr() as value):
            yield scope.name, Binding(value, scope)
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            yield from _defaults(node, source.scope_of(node), scope)
        case ast.Dict(keys, values):
            for key, value in zip(keys, values, strict=True):
                if isinstance(key, ast.Constant) and isinstance(key.value, str):
                    yield key.value, Binding(value, scope)
        case ast.Expr(ast.Call(args=[filled, *_]) as call) if callee(call) == "shuffle":
            yield scope.variable_of(filled), Binding(call, scope, inside=True)
        case ast.Expr(ast.Call(ast.Attribute(filled, method)) as call) if method in _FILLING:
            for value in arguments_of(call):
                yield _holder(filled, scope), Binding(value, scope, inside=True)
        case ast.Call():
            yield from _passed(node, scope, source)


def _assigned(target: ast.expr, value: ast.expr, scope: Scope) -> Iterator[tuple[str, Binding]]:
    if isinstance(target, ast.Tuple | ast.List):
        paired = isinstance(value, ast.Tuple | ast.List) and len(value.elts) == len(target.elts)
        for index, part in enumerate(target.elts):
            yield from _assigned(part, value.elts[index] if paired else value, scope)  # type: ignore[attr-defined]
    elif variable := scope.variable_of(target):
        yield variable, Binding(value, scope)
    elif isinstance(target, ast.Subscript):
        yield _holder(target, scope), Binding(value, scope, inside=True)
        yield _holder(target, scope), Binding(target.slice, scope, inside=True)


def _holder(node: ast.expr, scope: Scope) -> str:
    while isinstance(node, ast.Subscript) and not scope.variable_of(node):
        node = node.value
    return scope.variable_of(node)


def _defaults(function: Function | ast.Lambda, own: Scope, around: Scope) -> Iterator[tuple[str, Binding]]:
    arguments = function.args
    positional = zip(reversed([*arguments.posonlyargs, *arguments.args]), reversed(arguments.defaults), strict=False)
    for parameter, default in (*positional, *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)):
        if default:
            yield own.variable(parameter.arg), Binding(default, around)


def _passed(call: ast.Call, scope: Scope, source: Source) -> Iterator[tuple[str, Binding]]:
    for parameters in _signatures(call, source):
        for variable, value in zip(parameters.values(), call.args, strict=False):
            yield variable, Binding(value, scope)
        for keyword in call.keywords:
            yield parameters.get(keyword.arg or "", ""), Binding(keyword.value, scope)


def _signatures(call: ast.Call, source: Source) -> Iterator[dict[str, str]]:
    """Of all that it may call, the variable of each parameter."""
    name = callee(call)
    functions = list(source.functions.get(name, ()))
    for kind in source.classes.get(name, ()):
        functions += [source.scope_of(each) for each in kind.body if getattr(each, "name", "") == "__init__"]
        fields = [each.target for each in kind.body if isinstance(each, ast.AnnAssign)]
        yield {each.id: each.id for each in fields if isinstance(each, ast.Name)}
    for function in functions:
        yield {parameter: function.variable(parameter) for parameter in function.parameters}
    if name in _RECORDS and not call.args:
        yield {keyword.arg: keyword.arg for keyword in call.keywords if keyword.arg}
