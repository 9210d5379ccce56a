"""One brick's results in the store, by all that they depend on."""

import os
import time
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from broker_runtime.data import unread
from broker_runtime.data.blueprint import Node
from broker_runtime.data.codec.packets import encode
from broker_runtime.engine.cache.contents import Contents
from broker_runtime.engine.cache.store import Store
from broker_runtime.errors import RunError
from broker_runtime.system.variables import fill

_CONTENT, _FILE = 100, 101  # extension types that stand in keys alone


class Results:
    """A key is an input port, a zero byte and an encoded packet. Any thread may use it."""

    def __init__(self, folder: Path, node: Node, options: Mapping[str, Any], borrowed: Sequence[str] = ()) -> None:
        """`borrowed` are the folders of brokers whose files its packets may name."""
        assert node.cache
        self.hits = 0
        self.has_stored = False
        self._store = Store(folder)
        self._contents = Contents(self._store)
        self._lifetime = node.cache.expire_after
        self._borrowed = sorted({*borrowed, *map(os.path.realpath, borrowed)}, key=len, reverse=True)
        self._prefixes = [os.fsencode(path) for path in self._borrowed]
        paths = {name: str(value) for name, value in options.items() if _names_a_file(node, name, value)}
        self._own_paths = [*self._prefixes, *map(os.fsencode, paths.values())]
        self._place = sha256(repr(self._own_paths).encode()).hexdigest()[:16]
        self._edition = self._store.edition(self._digest(node, options, paths), node.name, self._lifetime)
        self._missed: dict[bytes, bytes] = {}  # for packets that name files, the key that they had then
        if self._edition.refusal:
            raise RunError(self._edition.refusal)

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        wanted = list(map(self._key, keys))
        stored_since = 0.0 if self._lifetime is None else time.time() - self._lifetime
        found = self._store.get(self._edition.id, wanted, self._place, stored_since)
        for packet, key in zip(keys, wanted, strict=True) if self._prefixes else ():
            if key not in found and self._names_files(packet):
                self._missed[packet] = key
        self.hits += sum(key in found for key in wanted)
        return list(map(found.get, wanted))

    def put(self, key: bytes, results: bytes) -> None:
        current, self.has_stored = self._key(key), True
        if self._names_files(key) and self._missed.pop(key, None) != current:
            return  # a file has changed meanwhile, and which content the brick saw is not known
        # A path of this machine means nothing in a container, nor the reverse.
        place = self._place if any(path in results for path in self._own_paths) else ""
        self._store.put(self._edition.id, current, place, results)

    def refuse_state(self, names: Sequence[str]) -> None:
        if names:
            self._refuse(
                f"keeps state ({', '.join(names)}), so a result may depend on the packets before it. "
                'List in TRANSIENT what has no effect on results, such as a count; or remove "cache".'
            )

    def refuse_loose_packets(self) -> None:
        self._refuse(
            "emits from `setup` or from a thread of its own, and a cache cannot tell whose results those are. "
            'Return or yield them from the call, or remove "cache".'
        )

    def close(self) -> None:
        self._store.close()

    def _refuse(self, refusal: str) -> None:
        self._store.condemn(self._edition.id, refusal)
        raise RunError(refusal)

    def _digest(self, node: Node, options: Mapping[str, Any], paths: dict[str, str]) -> bytes:
        assert node.cache
        ignored = node.cache.ignore
        files = {name: self._contents.digest(path) for name, path in paths.items() if name not in ignored}
        env = {name: value for name, value in node.env.items() if not name.startswith("OTEL_")}
        variables = {name: os.environ.get(name) for name in node.cache.variables} | fill(env, os.environ)
        settings = [
            sorted((name, value) for name, value in given.items() if name not in ignored)
            for given in ({**options, **files}, variables)
        ]
        return sha256(encode([node.cache.code, *settings])).digest()

    def _names_files(self, key: bytes) -> bool:
        return any(prefix in key for prefix in self._prefixes)

    def _key(self, key: bytes) -> bytes:
        if len(key) > unread.LARGE or self._names_files(key):
            port, _, packet = key.partition(b"\0")
            key = port + b"\0" + msgspec.msgpack.encode(self._by_content(msgspec.msgpack.decode(packet)))
        return sha256(key).digest()

    def _by_content(self, value: Any) -> Any:
        """A file counts by what it holds, whether the packet has that, a reference to it, or its path."""
        if isinstance(value, dict):
            return {key: self._by_content(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._by_content, value))
        if isinstance(value, bytes) and value.startswith(unread.MARK) and self._within(unread.path_of(value)):
            return msgspec.msgpack.Ext(_CONTENT, self._contents.digest(unread.path_of(value)))
        if isinstance(value, bytes) and len(value) > unread.LARGE:
            return msgspec.msgpack.Ext(_CONTENT, sha256(value).digest())
        if isinstance(value, str) and (name := self._within(value)):
            return msgspec.msgpack.Ext(_FILE, self._contents.digest(value) + os.fsencode(name))
        return value

    def _within(self, path: str) -> str:
        """Its name within a borrowed folder, if it lies in one."""
        folders = (folder for folder in self._borrowed if f"{path}/".startswith(f"{folder.rstrip('/')}/"))
        return next((f".{path.removeprefix(folder)}" for folder in folders if "\0" not in path), "")


def _names_a_file(node: Node, name: str, value: Any) -> bool:
    return isinstance(value, Path) or any(mount.setting == name for mount in node.mounts)
