"""Cuts the values of secret variables out of a pickle, and puts in those that the variables have when it is loaded."""

import base64
import json
import pickle
import zlib
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import quote, quote_plus

import msgspec

from broker_runtime.errors import RunError
from broker_runtime.system.secrets import SHORTEST_SECRET

_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    quote_plus,
    lambda text: quote(text, safe=""),
    lambda text: quote(text),
    lambda text: json.dumps(text)[1:-1],
    lambda text: repr(text)[1:-1],
    lambda text: base64.b64encode(_encoded(text)).decode() if len(text) >= 2 * SHORTEST_SECRET else text,
)
_LONGEST_WORD = 15
_TEXTS = {"SHORT_BINUNICODE": 1, "BINUNICODE": 4, "BINUNICODE8": 8, "SHORT_BINBYTES": 1, "BINBYTES": 4}  # length's size


class Gap(msgspec.Struct, array_like=True):
    variable: str
    number: int  # a URL holds a secret of its own
    spelling: int
    length: int
    check: int  # 16 bits, which tell that the secret has changed and not what it was
    is_word: bool  # so that the data may have held it by chance
    places: list[int]


class Secrets:
    def __init__(self, secrets: Iterable[tuple[str, str]]) -> None:
        """Each is the name of a variable, and a secret in its value."""
        self._values: dict[str, list[str]] = {}
        for variable, secret in sorted(set(secrets), key=lambda it: (-len(it[1]), it)):
            self._values.setdefault(variable, []).append(secret)
        self.values = [it for each in self._values.values() for it in each if len(it) >= SHORTEST_SECRET]

    def cut_out(self, data: bytes) -> tuple[bytes, list[Gap]]:
        gaps = []
        for text, (variable, number, spelling) in sorted(self._spelled().items(), key=lambda it: -len(it[0])):
            if places := list(_places(text, data)):
                secret = self._values[variable][number]
                is_word = len(secret) <= _LONGEST_WORD and (secret.isalpha() or secret.isdigit())
                gaps.append(Gap(variable, number, spelling, len(text), _check(text), is_word, places))
                data = data.replace(text, bytes(len(text)))
        return data, gaps

    def put_in(self, data: bytes, gaps: list[Gap]) -> bytes:
        if not gaps:
            return data
        filled, other_lengths = bytearray(data), {}
        for gap in gaps:
            text = self._filling(gap)
            for place in gap.places:
                if len(text) == gap.length:
                    filled[place : place + gap.length] = text
                else:
                    other_lengths[place] = gap, text
        return _respelled(bytes(filled), other_lengths) if other_lengths else bytes(filled)

    def _spelled(self) -> dict[bytes, tuple[str, int, int]]:
        found: dict[bytes, tuple[str, int, int]] = {}
        for variable, secrets in self._values.items():
            for number, secret in enumerate(secrets):
                for spelling, spell in enumerate(_SPELLINGS if len(secret) >= SHORTEST_SECRET else ()):
                    found.setdefault(_encoded(spell(secret)), (variable, number, spelling))
        return found

    def _filling(self, gap: Gap) -> bytes:
        if not (secrets := self._values.get(gap.variable)):
            raise _refusal(gap, "which it is no longer given")
        text = _encoded(_SPELLINGS[gap.spelling](secrets[min(gap.number, len(secrets) - 1)]))
        if gap.is_word and _check(text) != gap.check:
            raise _refusal(gap, "which has changed, and was a word that the data may have held too")
        return text


def _refusal(gap: Gap, why: str) -> RunError:
    return RunError(
        f"Its saved state holds the value of ${{{gap.variable}}}, {why}. Give it that value again, and keep the "
        "value out of what `process` changes; or drop this component's state with --forget."
    )


def _respelled(data: bytes, gaps: dict[int, tuple[Gap, bytes]]) -> bytes:
    """The same pickles, with other lengths for the texts that have gaps, and so without frames."""
    import pickletools

    result, start, pending = bytearray(), 0, sorted(gaps, reverse=True)
    while start < len(data):
        steps = [(op.name, start + (at or 0)) for op, _, at in pickletools.genops(data[start:])]
        start = steps[-1][1] + 1
        for (name, at), end in zip(steps, [*(at for _, at in steps[1:]), start], strict=True):
            if not (pending and pending[-1] < end):
                result += data[at:end] if name != "FRAME" else b""
                continue
            if name not in _TEXTS:
                raise _refusal(gaps[pending[-1]][0], "which has changed, within binary data")
            text, at = bytearray(), at + 1 + _TEXTS[name]
            while pending and pending[-1] < end:
                gap, filling = gaps[place := pending.pop()]
                text, at = text + data[at:place] + filling, place + gap.length
            text += data[at:end]
            result += (pickle.BINUNICODE8 if "UNICODE" in name else pickle.BINBYTES8) + len(text).to_bytes(8, "little")
            result += text
    return bytes(result)


def _places(text: bytes, data: bytes) -> Iterator[int]:
    at = data.find(text)
    while at >= 0:
        yield at
        at = data.find(text, at + len(text))


def _check(text: bytes) -> int:
    return zlib.crc32(text) >> 16


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
