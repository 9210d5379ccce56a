"""Which values are secrets, and how they are found in a text, however it spells them.

A `Mask` finds a value without holding it, so a component can hide the secrets of those before it.
"""

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping
from hashlib import blake2b
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

import msgspec

from broker_runtime.system.variables import references

SHORTEST_SECRET = 4  # hiding "1" or "on" would garble every line
DEEPEST_ENCODING = 3  # such as a URL, in JSON, in a repr

# Wider than what `validate` refuses to see written out, as hiding too much does little harm.
SECRET_NAME = re.compile(
    r"pass(word|wd|phrase)|(^|[^a-z])(pass|pwd|auth)($|[^a-z])|secret|token|credential|authorization|community"
    r"|(api|access|private|account).?key",
    re.IGNORECASE,
)
# Lenient about the password, in which people leave @, / and # as they are.
_LOGIN = re.compile(r"(?<=://)[^/:@\s]*:(?!\d*[/?#])(?P<password>\S*)@")
_PARAMETER = re.compile(r"[?&;](?P<name>[\w.-]+)=(?P<value>[^&;\s]*)")
_TWO_BITS = bytes(byte & 3 for byte in range(256))


def secrets_in(settings: Any, variables: Mapping[str, str], key: str = "") -> Iterator[tuple[str, str]]:
    """The name of each variable that holds a secret, with that secret: its value, or the password of its URL."""
    if isinstance(settings, dict):
        for inner, item in settings.items():
            yield from secrets_in(item, variables, f"{key} {inner}")
    elif isinstance(settings, list):
        for item in settings:
            yield from secrets_in(item, variables, key)
    elif isinstance(settings, str):
        in_passwords = {name for name, _ in references(list(_passwords(settings)))}
        for name, _ in references(settings):
            value = variables.get(name, "")
            if name in in_passwords or SECRET_NAME.search(f"{key} {name}") or name.upper().endswith("_KEY"):
                yield name, value
            yield from ((name, password) for password in _passwords(value))


def without_secrets(value: Any) -> Any:
    """Plain data that stays the same when its credentials change."""
    if isinstance(value, dict):
        return {key: without_secrets(item) for key, item in value.items() if not SECRET_NAME.search(str(key))}
    if isinstance(value, list | tuple):
        return list(map(without_secrets, value))
    if isinstance(value, str) and "://" in value:
        address = _LOGIN.sub("", value)
        return _PARAMETER.sub(lambda found: "" if SECRET_NAME.search(found["name"]) else found[0], address)
    return value


def _passwords(text: str) -> set[str]:
    if "://" not in text:
        return set()
    found = [login["password"] for login in _LOGIN.finditer(text)]
    found += [value for name, value in _PARAMETER.findall(text) if SECRET_NAME.search(name)]
    return {*found, *map(unquote, found)}


class Mask(msgspec.Struct, frozen=True):
    name: str  # of the variable
    length: int
    hint: bytes  # two bits of each of its first bytes, which spare most places the digest
    salt: bytes
    digest: bytes

    @classmethod
    def of(cls, name: str, value: str) -> Self:
        data, salt = _encoded(value), os.urandom(16)
        return cls(name, len(data), data[:SHORTEST_SECRET].translate(_TWO_BITS), salt, _digest(data, salt))

    def places_in(self, data: bytes) -> Iterator[int]:
        bits, at = data.translate(_TWO_BITS), -1
        while (at := bits.find(self.hint, at + 1)) >= 0:
            if _digest(data[at : at + self.length], self.salt) == self.digest:
                yield at


class _Place(NamedTuple):
    start: int
    end: int
    name: str


class _Escapes(NamedTuple):
    pattern: re.Pattern[bytes]
    meaning: Callable[[re.Match[bytes]], bytes]

    def origin_in(self, data: bytes) -> Callable[[int], int]:
        """From an offset in the unescaped `data` to the same place in `data` itself."""
        ends, shifts = [0], [0]
        for escape in self.pattern.finditer(data):
            shifts.append(shifts[-1] + len(escape[0]) - len(self.meaning(escape)))
            ends.append(escape.end() - shifts[-1])
        return lambda offset: offset + shifts[bisect_right(ends, offset) - 1]


def masked(text: str, masks: Collection[Mask]) -> str:
    """With `${NAME}` in the place of each value."""
    data, parts, reached = _encoded(text), [], 0
    for start, end, name in sorted(_places(data, masks, DEEPEST_ENCODING), key=lambda it: (it.start, -it.end)):
        if end > reached:
            parts += [data[reached:start], b"${%s}" % name.encode()]
            reached = end
    return b"".join([*parts, data[reached:]]).decode(errors="surrogatepass") if parts else text


def _places(data: bytes, masks: Collection[Mask], depth: int) -> Iterator[_Place]:
    for mask in masks:
        yield from (_Place(at, at + mask.length, mask.name) for at in mask.places_in(data))
    for escapes in _ENCODINGS if depth else ():
        unescaped, count = escapes.pattern.subn(escapes.meaning, data)
        if count and (found := list(_places(unescaped, masks, depth - 1))):
            origin = escapes.origin_in(data)
            yield from (_Place(origin(start), origin(end), name) for start, end, name in found)


def _from_url(escape: re.Match[bytes]) -> bytes:
    return b" " if escape[0] == b"+" else bytes.fromhex(escape[0][1:].decode())


def _from_literal(escape: re.Match[bytes]) -> bytes:
    kind, digits = escape[0][1:2], escape[0][2:].replace(b"\\u", b"").decode()
    if kind == b"u":
        return _encoded(bytes.fromhex(digits).decode("utf-16-be", "surrogatepass"))
    return bytes.fromhex(digits) if kind == b"x" else _CONTROLS.get(kind, kind)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _digest(data: bytes, salt: bytes) -> bytes:
    return blake2b(data, digest_size=16, salt=salt).digest()


_CONTROLS = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t"}
_LITERAL = rb"""\\(?:u(?i:d[89ab][0-9a-f]{2}(?-i:\\u)d[c-f][0-9a-f]{2}|[0-9a-f]{4})|x[0-9a-f]{2}|[bfnrt"'/\\])"""
_ENCODINGS = (
    _Escapes(re.compile(rb"%[0-9a-fA-F]{2}"), _from_url),
    _Escapes(re.compile(rb"%[0-9a-fA-F]{2}|\+"), _from_url),  # a form
    _Escapes(re.compile(_LITERAL), _from_literal),  # JSON, and Python's repr
)
