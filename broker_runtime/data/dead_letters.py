"""One line of dead-letters/COMPONENT.jsonl."""

import base64
from pathlib import Path
from typing import Any

import msgspec

from broker_runtime.data.codec.packets import Unencodable, decode, encode
from broker_runtime.data.outlines import LARGE, Bulk, filled_in, has_bulk, outlined
from broker_runtime.errors import RunError
from broker_runtime.system.logs import fit_to_show, users_traceback
from broker_runtime.system.text import without_mark

FORMAT_VERSION = 2  # that of a letter with outlines in its payload; any other is of version 1
SUMMARY_LENGTH = 1000
SOURCE_PORT = "source"  # of a record that a broker set aside, and can read again


class Undeliverable(ValueError):
    """What a brick gave cannot be sent."""

    def __init__(self, payload: Any, cause: str) -> None:
        super().__init__(cause)
        self.payload = payload


class DeadLetter(msgspec.Struct, kw_only=True, omit_defaults=True):
    format_version: int
    component: str
    payload: Any
    cause: str
    where: str = ""
    traceback: str = ""
    port: str | None = None  # the input port, for a packet that can be fed in again
    exact: str = ""  # the packet as it travels, in Base64, where JSON cannot hold its types

    def packet(self) -> bytes:
        """The packet to feed in again. A payload that the user has edited counts over the exact form."""
        exact = base64.b64decode(self.exact)
        if not exact:
            return encode(self.payload)
        original = outlined(exact) if self.format_version > 1 else decode(exact)
        if _as_json(original) == self.payload:
            return exact
        try:
            return encode(filled_in(self.payload, original))
        except ValueError as error:
            raise RunError(f"An edited dead letter of {self.component} cannot be fed in: {error}.") from None


def dead_letter(
    component: str, payload: Any, cause: str, where: str = "", traceback: str = "", port: str | None = None
) -> DeadLetter:
    try:
        exact = encode(payload)
        outline = outlined(exact)
    except Unencodable:
        exact, outline, port = b"", summary(payload), None
    shown, is_outline = _as_json(outline), len(exact) > LARGE and has_bulk(outline)
    return DeadLetter(
        format_version=FORMAT_VERSION if is_outline else 1,
        component=component,
        payload=shown,
        cause=_text(cause),
        where=_text(where),
        traceback=_text(traceback),
        port=port,
        exact=base64.b64encode(exact).decode() if is_outline or (port and exact != encode(shown)) else "",
    )


def letter_for_error(component: str, payload: Any, error: BaseException, where: str, port: str | None) -> DeadLetter:
    if isinstance(error, Undeliverable):
        return dead_letter(component, payload, str(error), where, port=port)
    return dead_letter(component, payload, f"{type(error).__name__}: {error}", where, users_traceback(error), port)


def summary(value: Any) -> str:
    return _text(repr(value)[:SUMMARY_LENGTH])


def _text(text: str) -> str:
    return fit_to_show(text).encode(errors="backslashreplace").decode()


def _as_json(value: Any) -> Any:
    try:
        return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_plainer))
    except (TypeError, ValueError, OverflowError, msgspec.MsgspecError):
        return summary(value)


def _plainer(value: Any) -> Any:
    if isinstance(value, Bulk):
        return value.outline
    return value.tolist() if hasattr(value, "tolist") else str(value)


def read_dead_letters(path: Path) -> list[DeadLetter]:
    return parse_dead_letters(path.read_bytes(), str(path)) if path.exists() else []


def parse_dead_letters(text: bytes, path: str) -> list[DeadLetter]:
    letters = []
    for number, line in enumerate(without_mark(text).splitlines(), start=1):
        if not line.strip():
            continue
        try:
            letters.append(msgspec.json.decode(line, type=DeadLetter))
        except ValueError as error:
            raise RunError(f"{path}:{number}: this is not a dead letter ({error}). Mend or remove the line.") from None
        if letters[-1].format_version > FORMAT_VERSION:
            raise RunError(f"{path}:{number}: this dead letter has a newer format. Upgrade Composer.")
    return letters
