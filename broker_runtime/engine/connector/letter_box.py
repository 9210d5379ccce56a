"""dead-letters/COMPONENT.jsonl, written through the JSON Lines sink, and read back for a replay."""

import hashlib
from typing import Any

import msgspec

from broker_runtime.api.plugin import Context, Sink
from broker_runtime.data.blueprint import Blueprint
from broker_runtime.data.dead_letters import read_dead_letters
from broker_runtime.data.letter_files import LetterFiles
from broker_runtime.engine.plugins import load_plugin
from broker_runtime.engine.staging.files import blocks


class FileLetterBox:
    def __init__(self, files: LetterFiles, blueprint: Blueprint, replay: bool) -> None:
        self._files = files
        self._components = [node.name for node in blueprint.nodes]
        self._earlier = {name: read_dead_letters(self._files.of(name)) for name in self._components} if replay else {}
        self._brokers = {node.name for node in blueprint.nodes if node.kind == "broker"}
        self._adds = (blueprint.endless or bool(blueprint.incremental)) and not replay
        self.fingerprint = hashlib.sha256(msgspec.json.encode(self._earlier)).hexdigest()
        self._sinks: dict[str, Sink[Any]] = {}
        self._run_id, self._published = "", False

    def recover(self, run_id: str, receipts: dict[str, Any], published: bool) -> None:
        self._published = published
        for sink in self._sinks.values():
            sink.close()
        opened, self._sinks, self._run_id = list(self._sinks), {}, run_id
        for component in {*opened, *receipts}:
            self._open(component, receipts.get(component))
        for component, letters in self._earlier.items():
            # A replay's letters replace the old ones, so those that cannot be fed in again are carried over.
            kept = [msgspec.to_builtins(letter) for letter in letters if letter.port is None]
            if kept and component not in receipts:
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

    def to_replay(self, component: str) -> list[tuple[str, bytes]]:
        """Each packet with its port; for a broker, with its place in the source."""
        letters, is_broker = self._earlier.get(component, []), component in self._brokers
        return [(letter.where if is_broker else letter.port, letter.packet()) for letter in letters if letter.port]

    def _sink(self, component: str) -> Sink[Any]:
        return self._sinks.get(component) or self._open(component, None)

    def _open(self, component: str, receipt: Any) -> Sink[Any]:
        plugin: Any = load_plugin("sink", "jsonl")
        context = Context(component, run_id=self._run_id, endless=self._adds, published=self._published)
        sink: Sink[Any] = plugin(plugin.SETTINGS(path=str(self._files.claim(component))), context)
        sink.recover(receipt)
        self._sinks[component] = sink
        return sink
