"""One line of dead-letters/COMPONENT.jsonl."""

import base64
from pathlib import Path
from typing import Any

import msgspec

from broker_runtime.data.codec.packets import Unencodable, decode, encode
from broker_runtime.errors import RunError
from broker_runtime.system.logs import fit_to_show, users_traceback
from broker_runtime.system.text import without_mark

FORMAT_VERSION = 1
SUMMARY_LENGTH = 1000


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
        return exact if exact and _as_json(decode(exact)) == self.payload else encode(self.payload)


def dead_letter(
    component: str, payload: Any, cause: str, where: str = "", traceback: str = "", port: str | None = None
) -> DeadLetter:
    try:
        exact = encode(payload)
        shown = _as_json(decode(exact))
    except Unencodable:
        exact, shown, port = b"", summary(payload), None
    return DeadLetter(
        format_version=FORMAT_VERSION,
        component=component,
        payload=shown,
        cause=_text(cause),
        where=_text(where),
        traceback=_text(traceback),
        port=port,
        exact=base64.b64encode(exact).decode() if port and exact != encode(shown) else "",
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
        plain = msgspec.json.encode(value, enc_hook=lambda odd: odd.tolist() if hasattr(odd, "tolist") else str(odd))
        return msgspec.json.decode(plain)
    except (TypeError, ValueError, OverflowError, msgspec.MsgspecError):
        return summary(value)


def read_dead_letters(path: Path) -> list[DeadLetter]:
    letters = []
    lines = without_mark(path.read_bytes()).splitlines() if path.exists() else []
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            letters.append(msgspec.json.decode(line, type=DeadLetter))
        except ValueError as error:
            raise RunError(f"{path}:{number}: this is not a dead letter ({error}). Mend or remove the line.") from None
        if letters[-1].format_version > FORMAT_VERSION:
            raise RunError(f"{path}:{number}: this dead letter has a newer format. Upgrade Composer.")
    return letters
