"""Saved state as it is stored. A pickle names modules, so moving a class that may lie in one is a new version.

1  From release 0.1.0: a bare pickle of the changed names and their values. See format_1.py.
2  A pickle of the `Outline`, one of the `Saved` changes, and the gaps that secrets have left in them.
"""

import io
import pickle
from typing import Any, NamedTuple

import msgspec

from broker_runtime.engine.state.secrets import Gap, Secrets
from broker_runtime.errors import RunError

FORMAT_VERSION = 2
_MAGIC = b"STATE"
_END = 4 + len(_MAGIC) + 1  # the length of the gaps, the magic and the version; at the end, to spare a copy


class Way(NamedTuple):
    """How an object of the baseline is found again. Its number is its place in the outline."""

    owner: int | None  # the number of what holds it; None for a root
    form: str
    key: Any
    inner: tuple[Any, ...]
    shape: str  # what it must still be
    kind: tuple[str, str]  # the module and the name of its class
    address: str


class Outline(NamedTuple):
    """What stays the same from one checkpoint to the next."""

    ways: list[Way]
    modules: list[str]
    fields: dict[int, list[str]]  # of each of the user's classes, by its number
    stored: set[str]  # every global and attribute that the code sets
    recipes: dict[str, bytes]  # of what was drawn, by name
    hash_probe: int


class Saved(NamedTuple):
    patches: list[tuple[int, str, Any]]  # an object's number, a form, and the delta
    fillings: list[tuple[int, str, Any]]  # an object's number, how it is refilled, and with what
    drawn_entries: list[tuple[str, int, str, Any, Any]]  # the recipe's name, the number, a form, a key and its value
    drawn_fillings: list[tuple[str, int, str, Any]]
    generators: dict[str, Any]


def dump_outline(outline: Outline) -> bytes:
    return pickle.dumps((list(map(tuple, outline.ways)), *outline[1:]), pickle.HIGHEST_PROTOCOL)


def load_outline(file: io.BytesIO) -> Outline:
    ways, *rest = pickle.load(file)
    return Outline([Way(*way) for way in ways], *rest)


def seal(file: io.BytesIO, secrets: Secrets) -> bytes:
    data, gaps = secrets.cut_out(file.getvalue())
    listed = msgspec.msgpack.encode(gaps)
    end = listed + len(listed).to_bytes(4, "little") + _MAGIC + bytes([FORMAT_VERSION])
    if gaps:
        return data + end
    del data  # the file's buffer is then its own again
    file.write(end)
    return file.getvalue()


def version_of(data: bytes) -> int:
    version = data[-1] if data.endswith(_MAGIC, 0, -1) else 1
    if version > FORMAT_VERSION:
        raise RunError(
            f"Its saved state has format {version}, and this Composer reads up to {FORMAT_VERSION}. "
            "Upgrade Composer, or start with --fresh to discard it."
        )
    return version


def unseal(data: bytes, secrets: Secrets) -> io.BytesIO:
    start = -_END - int.from_bytes(data[-_END:][:4], "little")
    gaps = msgspec.msgpack.decode(data[start:-_END], type=list[Gap])
    return io.BytesIO(secrets.put_in(data[:start], gaps) if gaps else data)
