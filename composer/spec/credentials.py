"""Finds secrets that are written out, which would reach the blueprint or an image."""

import os
import re

from broker_runtime.system.variables import REFERENCE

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
SHORTEST_SECRET = 8


def has_password(text: str) -> bool:
    # Matching is quadratic in the length of a word, and no URL is this long.
    urls = (word[:4096] for word in _without_variables(text).split() if "://" in word)
    return any(found["a"] or found["b"] for url in urls for found in _IN_URL.finditer(url))


def is_secret_name(words: str, as_written: str) -> bool:
    """`words` has an underscore between every two."""
    return bool(_SECRET_NAME.search(words.lower()) or _SECRET_VARIABLE.search(as_written))


def variable_within(data: bytes) -> str:
    """The name of a secret in the environment whose value is in the data, or ""."""
    held = (name for name, value in os.environ.items() if len(value) >= SHORTEST_SECRET and os.fsencode(value) in data)
    return next((name for name in held if is_secret_name(name, name)), "")


def is_written_out(secret: str) -> bool:
    return bool(_SCHEME_WORD.sub("", _without_variables(secret)).strip(" :"))


def _without_variables(text: str) -> str:
    """What the blueprint would give away: a variable's default is stored too."""
    return REFERENCE.sub(lambda found: found["default"] or "", text)
