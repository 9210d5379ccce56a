"""Sets packets aside. The connector writes them, so that replicas share one file and one count."""

import logging
from collections.abc import Callable
from typing import Any

import msgspec

from broker_runtime.api.plugin import Rejected
from broker_runtime.data.blueprint import Node
from broker_runtime.data.dead_letters import DeadLetter, Undeliverable, dead_letter
from broker_runtime.engine.member.session import Session
from broker_runtime.engine.wire.control import Failed, SetAside
from broker_runtime.system.logs import users_traceback

LOGGED = 3
HOPELESS = 100  # so many failures and no success stop the run
HOPELESS_AT_END = 20
BATCH = 256


class Letters:
    def __init__(self, node: Node, session: Session) -> None:
        self.count = 0
        self.unconfirmed: list[tuple[SetAside, bytes]] | None = None  # kept by a member that outlives generations
        self.succeeded: Callable[[], bool] = lambda: True
        self._node = node
        self._session = session
        self._last_cause = ""
        self._gave_up = False

    def raised(self, payload: Any, error: BaseException, port: str | None, where: str = "") -> None:
        if isinstance(error, Undeliverable):
            cause, trace = str(error), ""
        else:
            cause, trace = f"{type(error).__name__}: {error}", users_traceback(error)
        self._send([dead_letter(self._node.name, payload, cause, where, trace, port)])

    def rejected(self, rejected: list[Rejected], port: str | None = None) -> None:
        for start in range(0, len(rejected), BATCH):
            batch = rejected[start : start + BATCH]
            self._send([dead_letter(self._node.name, one.payload, one.cause, one.where, port=port) for one in batch])

    def resend(self) -> None:
        for report, body in self.unconfirmed or ():
            self._session.report(report, [body])

    def confirm(self) -> None:
        if self.unconfirmed:
            self.unconfirmed.clear()

    def give_up_if_hopeless(self, at_end: bool = False) -> None:
        if self._node.on_error.limit is not None or self._gave_up:
            return
        if self.count >= (HOPELESS_AT_END if at_end else HOPELESS) and not self.succeeded():
            self._gave_up = True
            cause = (
                f"fails on everything: all of its first {self.count} packets were set aside, the last with "
                f'{self._last_cause}\nIf that is expected, allow it with "on_error": {{"limit": N}}.'
            )
            self._session.report(Failed(cause, intact=True))

    def _send(self, letters: list[DeadLetter]) -> None:
        for letter in letters[: max(0, LOGGED - self.count)]:
            place = f" at {letter.where}" if letter.where else ""
            logging.warning("A packet%s is set aside: %s", place, letter.traceback or letter.cause)
        self.count += len(letters)
        self._last_cause = letters[-1].cause
        report, body = SetAside(len(letters), self._last_cause), msgspec.json.encode(letters)
        if self.unconfirmed is not None:
            self.unconfirmed.append((report, body))
        self._session.report(report, [body])
        self._session.catch_up()
