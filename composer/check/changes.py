"""The state that a brick's text shows it to change. The prober loads this in the brick's environment.

Only what is certain counts: a name that starts as plain data, and that `process` assigns or changes in place.
A connection that `process` opens looks much the same, but starts as None or as a call. A run finds the rest.
"""

import ast
from collections.abc import Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef

_SETTING_UP = ("__init__", "setup", "initialize")
_CONTAINERS = {"list", "dict", "set", "deque", "defaultdict", "Counter", "OrderedDict"}
_MUTATORS = {"append", "appendleft", "add", "update", "extend", "insert", "setdefault"} | {
    *("pop", "popleft", "popitem", "remove", "discard", "clear")
}


def certain_changes(source: str, qualified_name: str) -> list[str]:
    """Globals by their names, and attributes as `self.NAME`."""
    module = ast.parse(source)
    owner, _, name = qualified_name.rpartition(".")
    members = next((it.body for it in module.body if isinstance(it, ast.ClassDef) and it.name == owner), [])
    functions = _functions(module.body, "") | _functions(members, "self.")
    setting_up = [node for hook in _SETTING_UP if (it := functions.get(f"self.{hook}")) for node in ast.walk(it)]
    plain = {*_plain(module.body), *(f"self.{it}" for it in _plain(members))}
    plain |= {it for it in _plain(setting_up) if it.startswith("self.")}
    called = _called_from(f"self.{name}" if owner else name, functions, set())
    return sorted({changed for function in called for changed in _changed_by(function, plain)})


def _functions(body: list[ast.stmt], prefix: str) -> dict[str, Function]:
    return {prefix + node.name: node for node in body if isinstance(node, Function)}


def _called_from(name: str, functions: dict[str, Function], seen: set[str]) -> Iterator[Function]:
    if name in functions and name not in seen:
        seen.add(name)
        yield functions[name]
        for node in ast.walk(functions[name]):
            if isinstance(node, ast.Call):
                yield from _called_from(_name_of(node.func), functions, seen)


def _plain(nodes: list[ast.stmt] | list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                yield from (_name_of(it) for it, value in zip(targets, values, strict=False) if _is_plain(value))
            case ast.Assign(targets, value) if _is_plain(value):
                yield from map(_name_of, targets)
            case ast.AnnAssign(target, _, value) if value and _is_plain(value):
                yield _name_of(target)


def _is_plain(value: ast.expr) -> bool:
    match value:
        case ast.Constant(constant) | ast.UnaryOp(operand=ast.Constant(constant)):
            return type(constant) in (int, float, str, bytes)
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name in _CONTAINERS
    return isinstance(value, ast.List | ast.Dict | ast.Set)


def _changed_by(function: Function, plain: set[str]) -> set[str]:
    nodes = list(ast.walk(function))
    declared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    bound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    local = (bound | {node.arg for node in nodes if isinstance(node, ast.arg)}) - declared
    counted = {_name_of(node.target) for node in nodes if isinstance(node, ast.AugAssign)}
    return (counted | plain.intersection(map(_written_by, nodes))) - local - {""}


def _written_by(node: ast.AST) -> str:
    match node:
        case ast.Name(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
            return _name_of(node)
        case ast.Subscript(container, _, ast.Store() | ast.Del()):
            return _name_of(container)
        case ast.Call(ast.Attribute(container, method)) if method in _MUTATORS:
            return _name_of(container.value if isinstance(container, ast.Subscript) else container)
    return ""


def _name_of(node: ast.expr) -> str:
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(ast.Name("self"), name):
            return f"self.{name}"
    return ""
