"""Lays one of a solution's `profiles` over the rest of its file."""

from dataclasses import replace
from typing import Any

from broker_runtime.system.wording import quoted, suggestion
from composer.errors import InvalidSolution
from composer.spec.document import Document, KeyPath, Location, Span
from composer.spec.keys import KEYS_BY_KIND


def with_profile(document: Document, name: str) -> Document:
    """A mistake in what the profile gives is then shown on the profile's line."""
    at = Location(document) / "profiles"
    profiles = document.value.get("profiles") if isinstance(document.value, dict) else None
    known = profiles if isinstance(profiles, dict) else {}
    if name not in known:
        mend = suggestion(name, known) if known else ' Add it under "profiles".'
        raise InvalidSolution([at.mistake(f"There is no profile {quoted(name)}.{mend}")])
    if not isinstance(known[name], dict) or "profiles" in known[name]:
        raise InvalidSolution(
            [(at / name).mistake('A profile is an object of a solution\'s keys, but for "profiles".')]
        )
    own: dict[KeyPath, Span] = {path[2:]: it for path, it in document.spans.items() if path[:2] == ("profiles", name)}
    return replace(document, value=_laid_over(document.value, known[name], ()), spans=document.spans | own)


def _laid_over(base: Any, over: Any, path: KeyPath) -> Any:
    """As a JSON merge patch: objects are merged, null removes a key, and anything else replaces what was there."""
    if not isinstance(over, dict):
        return over
    merged = dict(base) if isinstance(base, dict) and not _is_another_component(base, over, path) else {}
    for key, value in over.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _laid_over(merged.get(key), value, (*path, key))
    return merged


def _is_another_component(base: dict[str, Any], over: dict[str, Any], path: KeyPath) -> bool:
    """The settings of one broker or sink mean nothing to another."""
    if len(path) != 2 or path[0] != "components":
        return False
    kinds = [kind for kind in KEYS_BY_KIND if over.get(kind)]
    return any(kind not in base or (kind in ("broker", "sink") and base[kind] != over[kind]) for kind in kinds)
