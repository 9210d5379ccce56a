"""Sets packets aside. The connector writes them, so that replicas share one file and one count."""

import logging
import threading

import msgspec

from broker_runtime.api.plugin import Rejected
from broker_runtime.data.blueprint import Node
from broker_runtime.data.dead_letters import SOURCE_PORT, DeadLetter, dead_letter
from broker_runtime.engine.wire.control import Failed, Reporter, SetAside

LOGGED = 3
HOPELESS = 100  # so many failures and no success stop the run
HOPELESS_AT_END = 20
BATCH = 256


class Letters:
    def __init__(self, node: Node, reporter: Reporter) -> None:
        self.count = 0
        self._node = node
        self._reporter = reporter
        # Such a source may outlive a generation, and must then say again what no checkpoint holds.
        self._keeps = node.live or node.kind == "service"
        self._unconfirmed: list[tuple[SetAside, bytes]] = []
        self._waiting: list[DeadLetter] = []
        self._lock = threading.Lock()
        self._last_cause = ""
        self._gave_up = False

    def rejected(self, rejected: list[Rejected], port: str | None = None) -> None:
        ported = ((one, SOURCE_PORT if one.mendable and self._node.kind == "broker" else port) for one in rejected)
        self.send([dead_letter(self._node.name, one.payload, one.cause, one.where, port=to) for one, to in ported])

    def send(self, letters: list[DeadLetter]) -> None:
        self.add(letters)
        self.flush()

    def add(self, letters: list[DeadLetter]) -> None:
        """They may wait for others, until a `flush`."""
        for letter in letters[: max(0, LOGGED - self.count)]:
            place = f" at {letter.where}" if letter.where else ""
            logging.warning("A packet%s is set aside: %s", place, letter.traceback or letter.cause)
        with self._lock:
            self._waiting += letters
            self.count, self._last_cause = self.count + len(letters), letters[-1].cause if letters else self._last_cause
        if len(self._waiting) >= BATCH:
            self.flush()

    def flush(self) -> None:
        """Any thread may call this."""
        if self._waiting:
            with self._lock:
                for start in range(0, len(self._waiting), BATCH):
                    self._report(self._waiting[start : start + BATCH])
                self._waiting = []

    def resend(self) -> None:
        for report, body in self._unconfirmed:
            self._reporter.report(report, [body])

    def confirm(self) -> None:
        """A checkpoint holds all so far."""
        self._unconfirmed.clear()

    def give_up_if_hopeless(self, succeeded: bool, at_end: bool = False) -> None:
        if succeeded or self._node.on_error.limit is not None or self._gave_up:
            return
        if self.count >= (HOPELESS_AT_END if at_end else HOPELESS):
            self.give_up(
                f"fails on everything: all of its first {self.count} packets were set aside, the last with "
                f'{self._last_cause}\nIf that is expected, allow it with "on_error": {{"limit": N}}.'
            )

    def give_up(self, cause: str) -> None:
        """Fail the run, and let the user see its letters."""
        self._gave_up = True
        self.flush()
        self._reporter.report(Failed(cause, intact=True))

    def _report(self, letters: list[DeadLetter]) -> None:
        report, body = SetAside(len(letters), letters[-1].cause), msgspec.json.encode(letters)
        if self._keeps:
            self._unconfirmed.append((report, body))
        self._reporter.report(report, [body])
        self._reporter.catch_up()
