"""Dead letters as dead-letters/COMPONENT/*.jsonl: one object for each checkpoint that has any.

Each is staged under a name that is never used again, and its receipt is that name. So publishing twice, or by a
connector that has been ousted, changes nothing.
"""

import secrets
from collections import defaultdict
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import msgspec

from broker_runtime.builtin.state.objects import Objects
from broker_runtime.builtin.state.parts import LARGE
from broker_runtime.data.blueprint import Blueprint
from broker_runtime.data.dead_letters import DeadLetter, parse_dead_letters
from broker_runtime.data.letter_files import FOLDER
from broker_runtime.encoding.json_text import encode_lines
from broker_runtime.engine.connector.letter_box import Replayed


class BucketLetterBox:
    def __init__(self, objects: Objects, blueprint: Blueprint, replay: bool) -> None:
        self._objects, self._blueprint, self._replay = objects, blueprint, replay
        self._staging = "replay/staged" if replay else "staged"
        self._unstaged: dict[str, bytearray] = defaultdict(bytearray)
        self._staged: dict[str, list[str]] = {}  # by component, and not published
        self._earlier: set[str] = set()  # what a finite run's letters replace
        self._strays: set[str] = set()  # staged, and perhaps by no checkpoint

    def take_stock(self) -> None:
        """A later listing might show what a newer connector has written."""
        self._strays = set(self._objects.sizes(self._staging))
        self._earlier = set() if self.replayed.adds else set(self._objects.sizes(FOLDER))

    @cached_property
    def replayed(self) -> Replayed:
        return Replayed(self._blueprint, self.read if self._replay else None)

    @property
    def fingerprint(self) -> str:
        return self.replayed.fingerprint

    def to_replay(self, component: str) -> list[tuple[str, bytes]]:
        return self.replayed.packets(component)

    def recover(self, run_id: str, receipts: dict[str, Any], published: bool) -> None:
        self._unstaged.clear()
        self._strays |= self._owed()
        self._staged = {component: [] if published else list(names) for component, names in receipts.items()}
        self._objects.delete(self._strays - self._owed())
        self._strays = set()
        for component, kept in self.replayed.carried_over(receipts):
            self._unstaged[component] += encode_lines(kept)

    def write(self, component: str, letters: memoryview) -> None:
        self._unstaged[component] += encode_lines(msgspec.json.decode(letters))
        if len(self._unstaged[component]) > LARGE:
            self.stage()

    def stage(self) -> dict[str, Any]:
        for component in list(self._unstaged):
            name = f"{component}/{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{secrets.token_hex(4)}.jsonl"
            self._objects.put(f"{self._staging}/{name}", bytes(self._unstaged.pop(component)))
            self._staged.setdefault(component, []).append(name)
        return {component: list(names) for component, names in self._staged.items()}

    def publish(self, receipts: dict[str, Any]) -> None:
        names = [name for own in receipts.values() for name in own]
        list(self._objects.pool.map(self._copy, names))
        self._objects.delete(self._earlier - {f"{FOLDER}/{name}" for name in names})
        self._objects.delete(f"{self._staging}/{name}" for name in names)
        self._earlier = set()
        self._staged = {component: [it for it in own if it not in names] for component, own in self._staged.items()}

    def count(self, component: str) -> int:
        return sum(text.count(b"\n") for _, text in self._texts(component))

    def read(self, component: str) -> list[DeadLetter]:
        return [letter for name, text in self._texts(component) for letter in parse_dead_letters(text, name)]

    def _owed(self) -> set[str]:
        return {f"{self._staging}/{name}" for names in self._staged.values() for name in names}

    def _texts(self, component: str) -> list[tuple[str, bytes]]:
        names = list(self._objects.sizes(f"{FOLDER}/{component}"))
        texts = self._objects.pool.map(self._objects.get, names)
        return [(self._objects.shown(name), text or b"") for name, text in zip(names, texts, strict=True)]

    def _copy(self, name: str) -> None:
        """One that is gone has been published before."""
        if (text := self._objects.get(f"{self._staging}/{name}")) is not None:
            self._objects.put(f"{FOLDER}/{name}", text)
