"""Which values a second `setup` would make otherwise, because it draws them at random or reads the clock.

Each has a recipe: the calls, constants and options that it is made from. A stored value holds while its recipe does.
To take a value for drawn that is not costs only the room for it.
"""

import ast
import hashlib
import re
import sys
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from broker_runtime.engine.state.code.bindings import Binding, binds_by_name
from broker_runtime.engine.state.code.source import Scope, Source, as_asked, bare, callee

SET_UP = ("setup", "initialize", "__init__", "__post_init__")
_DRAWS = re.compile(
    r"^(random|secrets|numpy\.random|ulid|nanoid|shortuuid|faker)\.|^uuid\.uuid[1467]$|^os\.(urandom|getrandom)$"
    r"|^time\.(time|time_ns|strftime|ctime|gmtime|localtime)$|\.(now|utcnow|today|generate_key|gensalt|ObjectId)$"
    r"|^torch\.(rand|normal)"
)
_SEEDS = ("seed", "manual_seed")
_GENERATORS = ("Random", "default_rng", "RandomState", "Generator", "PCG64", "SeedSequence", *_SEEDS)
_UNSEEDABLE = "SystemRandom"
_READS_OUTSIDE = re.compile(
    r"^(read|load|open|get|fetch|query|execute|connect|request|post|download|list_|from_|environ|mk)|client|session",
    re.IGNORECASE,
)
_CREDENTIAL = re.compile(r"token|passw|secret|credential|auth|login|header|jwt", re.IGNORECASE)


class Recipe(NamedTuple):
    digest: bytes
    certain: bool  # else a library made it, which may have drawn it, and only a small one is worth keeping


class _Ingredients(Struct):
    words: set[str] = set()
    variables: set[str] = set()
    draws: bool = False
    library: bool = False
    outside: bool = False


class Drawing:
    def __init__(
        self,
        source: Source,
        bindings: dict[str, list[Binding]],
        options: Mapping[str, Any],
        secrets: Collection[str],
        launch: str,
    ) -> None:
        """What may have come from outside holds only within one `launch`, so that starting again reads it anew."""
        self._source, self._options, self._secrets, self._launch = source, options, secrets, launch
        self._own_packages = {name.partition(".")[0] for name in source.imports}
        self._seeded = {
            scope.dotted(node.func).partition(".")[0]
            for node, scope in source.nodes
            if isinstance(node, ast.Call) and callee(node) in _SEEDS and node.args
        }
        early = _scopes_of_setup(source)
        self._bindings = {name: [it for it in each if _runs_in(it.scope, early)] for name, each in bindings.items()}
        self._asked: dict[str, list[str]] = {}
        for variable in bindings:
            self._asked.setdefault(as_asked(variable), []).append(variable)
        self._recipes: dict[str, Recipe | None] = {}

    def knows(self, name: str) -> bool:
        return name in self._asked

    def recipe(self, name: str) -> Recipe | None:
        """None for a value that each `setup` makes alike, or is meant to make anew."""
        if name not in self._recipes:
            self._recipes[name] = self._recipe(name)
        return self._recipes[name]

    def _recipe(self, name: str) -> Recipe | None:
        made = self._ingredients(name)
        mentioned = made.words | {bare(variable) for variable in made.variables}
        options = repr([(key, value) for key, value in sorted(self._options.items()) if key in mentioned])
        confidential = any(secret in options for secret in self._secrets) or "environ" in mentioned
        confidential |= bool(_CREDENTIAL.search(name))
        certain = made.draws and not made.outside and not (made.library and confidential)
        likely = not confidential and (made.draws or (made.library and not made.outside))
        if not (certain or likely):
            return None
        recipe = repr((sorted(made.words), options, "" if certain else self._launch))
        return Recipe(hashlib.sha256(recipe.encode(errors="replace")).digest()[:8], certain)

    def _ingredients(self, name: str) -> _Ingredients:
        made, followed = _Ingredients(variables=set(self._asked.get(name, ()))), set[str]()
        while unfollowed := made.variables - followed:
            followed |= unfollowed
            for variable in unfollowed:
                for binding in self._bindings.get(variable, ()):
                    self._gather(binding.value, binding.scope, made)
        return made

    def _gather(self, node: ast.AST, scope: Scope, made: _Ingredients) -> None:
        if binds_by_name(node, self._source):
            return
        if variable := scope.variable_of(node):
            made.variables.add(variable)
        match node:
            case ast.Attribute() if self._bindings.get(variable):
                return
            case ast.Constant(value):
                made.words.add(str(value))
            case ast.Call(function):
                self._note_call(function, bool(node.args or node.keywords), scope, made)
            case ast.keyword("default_factory" | "factory", function):
                self._note_call(function, False, scope, made)
        for child in ast.iter_child_nodes(node):
            self._gather(child, scope, made)

    def _note_call(self, function: ast.expr, has_arguments: bool, scope: Scope, made: _Ingredients) -> None:
        dotted = scope.dotted(function)
        package, word = dotted.partition(".")[0], dotted.rpartition(".")[2]
        made.words.add(dotted)
        if _DRAWS.search(dotted):
            seeded = has_arguments if word in _GENERATORS else package in self._seeded and _UNSEEDABLE not in dotted
            made.draws |= not seeded
            made.library |= seeded
        elif not dotted.endswith(("options.get", "parameters.get")) and word not in self._source.functions:
            made.outside |= bool(_READS_OUTSIDE.search(word) or _CREDENTIAL.search(word))
            made.library |= bool(package) and package not in (*sys.stdlib_module_names, *self._own_packages)


def _scopes_of_setup(source: Source) -> set[str]:
    """The names of the functions that importing and `setup` may call."""
    calls = [(callee(node), scope) for node, scope in source.nodes if isinstance(node, ast.Call)]
    early = set(SET_UP)
    while more := {name for name, scope in calls if _runs_in(scope, early)} - early:
        early |= more
    return early


def _runs_in(scope: Scope, functions: set[str]) -> bool:
    if scope.parent is None:
        return True
    return scope.name in functions if scope.name else _runs_in(scope.parent, functions)
