"""Finds secrets that are written out, which would reach the blueprint or an image."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from broker_runtime.variables import REFERENCE
from composer.contracts.draft import Report
from composer.spec.document import Location

# A bare "token" or "key" is as often a word of a text or a column, so an option of that name passes.
_SECRET_NAME = re.compile(
    r"(^|_)(password|passwd|passphrase|secret|authorization|(api|secret|private|secret_access)_?key"
    r"|(api|access|auth|bearer|refresh|session)_?token)$"
)
_SECRET_VARIABLE = re.compile(r"(^|_)TOKEN$|PASSWORD$|_PWD$")
_IN_URL = re.compile(
    r"://[^/:\s]*:(?!\d*[/?#])(?P<a>[^\s]*)@"
    r"|://\S*?[?&;](?:password|passwd|pwd|secret|api_?key|access_token|token)=(?P<b>[^&;\s]*)",
    re.IGNORECASE,
)
_SCHEME_WORD = re.compile(r"^(Bearer|Basic|Token)\s+", re.IGNORECASE)


def refuse_secrets(values: dict[str, Any], at: Location, report: Report, secret: Collection[str] = ()) -> None:
    for key, value in values.items():
        for place, name in _written_secrets(value, at / key, key, key in secret):
            report.refuse(
                place,
                f"A secret written here would be stored in the blueprint. Write ${{{name}}} in its place, "
                f"and set {name} in the environment when the solution starts.",
            )


def has_password(text: str) -> bool:
    # Matching is quadratic in the length of a word, and no URL is this long.
    urls = (word[:4096] for word in _without_variables(text).split() if "://" in word)
    return any(found["a"] or found["b"] for url in urls for found in _IN_URL.finditer(url))


def _written_secrets(value: Any, at: Location, key: str, is_secret: bool) -> Iterator[tuple[Location, str]]:
    name = re.sub(r"\W+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key), flags=re.ASCII).strip("_")
    is_secret = is_secret or bool(_SECRET_NAME.search(name.lower()) or _SECRET_VARIABLE.search(key))
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _written_secrets(item, at / inner, inner, False)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _written_secrets(item, at / index, key, is_secret)
    elif isinstance(value, str) and has_password(value):
        yield at, "PASSWORD"
    elif is_secret and type(value) in (str, int) and _SCHEME_WORD.sub("", _without_variables(str(value))).strip(" :"):
        yield at, name.upper()


def _without_variables(text: str) -> str:
    """What the blueprint would give away: a variable's default is stored too."""
    return REFERENCE.sub(lambda found: found["default"] or "", text)
