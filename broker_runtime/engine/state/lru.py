"""The contents of a `functools.lru_cache`, which has no interface for them."""

import gc
from typing import Any

from broker_runtime.engine.state.forms import Keyed
from broker_runtime.engine.state.kinds import is_value

Arguments = tuple[tuple[Any, ...], tuple[tuple[str, Any], ...]]


class Results(Keyed):
    """For a function whose results a second call would not give again."""

    name = "results"

    def read(self, owner: Any) -> dict[Arguments, Any]:
        held, info = gc.get_referents(owner), owner.cache_info()
        if info.maxsize is None:
            pairs = list(next(it for it in held if type(it) is dict).items())
        else:  # the collector lists the class, and then each link's key, result and class
            pairs = [(held[at], held[at + 1]) for at in range(1, 3 * info.currsize, 3)]
        return {_arguments(key, owner.cache_parameters()["typed"]): result for key, result in pairs}

    def apply(self, owner: Any, delta: Any) -> None:
        """The cache is filled as ever, by calls, while the function's body only returns the result."""
        changed, removed, _ = delta
        results = {key: it for key, it in RESULTS.read(owner).items() if key not in removed} | changed
        function = owner.__wrapped__
        body, defaults = function.__code__, function.__kwdefaults__
        owner.cache_clear()
        function.__code__ = _give.__code__.replace(co_freevars=body.co_freevars)
        try:
            for (positional, keywords), result in results.items():
                function.__kwdefaults__ = {"_result": result}
                owner(*positional, **dict(keywords))
        finally:
            function.__code__, function.__kwdefaults__ = body, defaults

    def put(self, owner: Any, key: Arguments, value: Any) -> None:
        self.apply(owner, ({key: value}, [], None))


class ChangeableResults(Results):
    """For one that would give them again, but whose callers may have changed them since."""

    name = "changeable results"

    def read(self, owner: Any) -> dict[Arguments, Any]:
        return {key: result for key, result in super().read(owner).items() if not is_value(type(result))}


RESULTS, CHANGEABLE_RESULTS = Results(), ChangeableResults()


def _give(*_: Any, _result: Any, **__: Any) -> Any:
    return _result


def _arguments(key: Any, typed: bool) -> Arguments:
    """A key is the arguments, a marker, the keywords with their values, and if `typed` the class of each value."""
    if type(key) is not tuple:
        return (key,), ()
    marker = next((at for at, part in enumerate(key) if type(part) is object), None)
    if marker is None:
        return key[: len(key) // 2] if typed else key, ()
    keywords = key[marker + 1 :]
    if typed:
        keywords = keywords[: (len(keywords) - marker) // 3 * 2]
    return key[:marker], tuple(zip(keywords[::2], keywords[1::2], strict=True))
