"""dead-letters/COMPONENT.jsonl, written through the JSON Lines sink, and read back for a replay."""

import hashlib
from collections.abc import Callable, Container, Iterator
from typing import Any

import msgspec

from broker_runtime.api.plugin import Context, Sink
from broker_runtime.data.blueprint import Blueprint
from broker_runtime.data.dead_letters import DeadLetter, read_dead_letters
from broker_runtime.data.letter_files import LetterFiles
from broker_runtime.engine.plugins import load_plugin
from broker_runtime.engine.staging.files import blocks


class Replayed:
    """The letters that a replay feeds in; none in any other run."""

    def __init__(self, blueprint: Blueprint, read: Callable[[str], list[DeadLetter]] | None) -> None:
        self._letters = {node.name: read(node.name) for node in blueprint.nodes} if read else {}
        self._brokers = {node.name for node in blueprint.nodes if node.kind == "broker"}
        self.adds = (blueprint.endless or bool(blueprint.incremental)) and not read  # to the letters that are there
        self.fingerprint = hashlib.sha256(msgspec.json.encode(self._letters)).hexdigest()

    def packets(self, component: str) -> list[tuple[str, bytes]]:
        """Each with its port; for a broker, with its place in the source."""
        letters, is_broker = self._letters.get(component, []), component in self._brokers
        return [(letter.where if is_broker else letter.port, letter.packet()) for letter in letters if letter.port]

    def carried_over(self, staged: Container[str]) -> Iterator[tuple[str, list[Any]]]:
        """A replay's letters replace the old ones, so it writes again those that cannot be fed in."""
        for component, letters in self._letters.items():
            kept = [msgspec.to_builtins(letter) for letter in letters if letter.port is None]
            if kept and component not in staged:
                yield component, kept


class FileLetterBox:
    def __init__(self, files: LetterFiles, blueprint: Blueprint, replay: bool) -> None:
        self._files = files
        self._components = [node.name for node in blueprint.nodes]
        self._replayed = Replayed(blueprint, self.read if replay else None)
        self._adds, self.fingerprint = self._replayed.adds, self._replayed.fingerprint
        self._sinks: dict[str, Sink[Any]] = {}
        self._run_id, self._published = "", False

    def recover(self, run_id: str, receipts: dict[str, Any], published: bool) -> None:
        self._published = published
        for sink in self._sinks.values():
            sink.close()
        opened, self._sinks, self._run_id = list(self._sinks), {}, run_id
        for component in {*opened, *receipts}:
            self._open(component, receipts.get(component))
        for component, kept in self._replayed.carried_over(receipts):
            self._sink(component).write(kept)

    def write(self, component: str, letters: memoryview) -> None:
        self._sink(component).write(msgspec.json.decode(letters))

    def stage(self) -> dict[str, Any]:
        return {component: sink.stage() for component, sink in self._sinks.items()}

    def publish(self, receipts: dict[str, Any]) -> None:
        for component, receipt in receipts.items():
            self._sinks[component].publish(receipt)
        if self._adds:
            return
        # A finite run's letters replace the last run's, just as its output does.
        for component in self._components:
            path = self._files.of(component)
            if component not in receipts or not path.stat().st_size:
                path.unlink(missing_ok=True)

    def count(self, component: str) -> int:
        path = self._files.of(component)
        return sum(block.count(b"\n") for block in blocks(path)) if path.exists() else 0

    def read(self, component: str) -> list[DeadLetter]:
        return read_dead_letters(self._files.of(component))

    def to_replay(self, component: str) -> list[tuple[str, bytes]]:
        return self._replayed.packets(component)

    def _sink(self, component: str) -> Sink[Any]:
        return self._sinks.get(component) or self._open(component, None)

    def _open(self, component: str, receipt: Any) -> Sink[Any]:
        plugin: Any = load_plugin("sink", "jsonl")
        context = Context(component, run_id=self._run_id, endless=self._adds, published=self._published)
        sink: Sink[Any] = plugin(plugin.SETTINGS(path=str(self._files.claim(component))), context)
        sink.recover(receipt)
        self._sinks[component] = sink
        return sink
