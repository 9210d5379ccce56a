"""Keyed state's parts. An object cannot grow, so a part is a chain of pieces, each named PART/START-END.

No name is ever written with two contents, and only what this connector has itself seen become useless is deleted. So
one that has been ousted can do no harm.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from io import BytesIO

from broker_runtime.builtin.state.objects import REQUESTS_AT_ONCE, Objects
from broker_runtime.engine.connector.parts import refusal
from broker_runtime.engine.keyed.manifest import Manifest, Part, read_blocks
from broker_runtime.errors import RunError

LARGE = 8 << 20  # a piece of this size is sent without waiting for a checkpoint
SMALL = 256 << 10  # a smaller one is sent again with what follows it, or there would be one for each checkpoint

Span = tuple[int, int]


class BucketParts:
    def __init__(self, objects: Objects, folder: str) -> None:
        self._objects, self._folder = objects, folder
        self._tails: dict[str, tuple[int, bytearray]] = {}  # by part: where its last piece starts, and what it holds
        self._unsent: set[str] = set()
        self._sending: deque[Future[str]] = deque()
        self._pieces: dict[str, set[Span]] = defaultdict(set)

    def take_stock(self) -> None:
        for name in self._objects.sizes(self._folder):
            with suppress(ValueError):
                part, span = name.removeprefix(f"{self._folder}/").split("/")
                start, end = map(int, span.split("-"))
                self._pieces[part].add((start, end))

    def append(self, name: str, block: bytes | memoryview) -> None:
        _, tail = self._tails.setdefault(name, (0, bytearray()))
        tail += block
        self._unsent.add(name)
        if len(tail) >= LARGE:
            self._send(name)

    def make_durable(self) -> None:
        for name in list(self._unsent):
            self._send(name)
        while self._sending:
            self._sending.popleft().result()

    def keep_only(self, manifests: Iterable[Manifest]) -> None:
        kept = {part.name for manifest in manifests for part in manifest.parts}
        useless = []
        for name, spans in list(self._pieces.items()):
            needed = set(self._chain(name)) if name in kept else set()
            useless += [self._name(name, span) for span in spans - needed]
            self._pieces[name] = needed
            if name not in kept:
                del self._pieces[name]
                self._tails.pop(name, None)
        if useless:  # the members need not wait for it
            threading.Thread(target=self._delete, args=(useless,), daemon=True).start()

    def check(self, member: str, manifest: Manifest) -> None:
        for part in manifest.parts:
            if not (chain := self._chain(part.name)) or chain[-1][1] < part.size:
                raise refusal(member, self._shown(part), "is cut short" if chain else "is missing")

    def read(self, member: str, part: Part, start: int) -> Iterator[bytes]:
        spans = [span for span in self._chain(part.name) if span[1] > start and span[0] < part.size]
        for first in range(0, len(spans), REQUESTS_AT_ONCE):
            batch = spans[first : first + REQUESTS_AT_ONCE]
            pieces = self._objects.pool.map(self._objects.get, [self._name(part.name, span) for span in batch])
            for (low, high), piece in zip(batch, pieces, strict=True):
                (file := BytesIO(piece or b"")).seek(max(0, start - low))
                try:
                    yield from read_blocks(file, min(high, part.size) - low)
                except ValueError as error:
                    raise refusal(member, self._shown(part), str(error)) from None

    def _send(self, name: str) -> None:
        start, tail = self._tails[name]
        span = (start, start + len(tail))
        self._pieces[name].add(span)
        self._sending.append(self._objects.pool.submit(self._objects.put, self._name(name, span), bytes(tail)))
        self._unsent.remove(name)
        if len(tail) >= SMALL:
            self._tails[name] = (span[1], bytearray())
        while len(self._sending) > REQUESTS_AT_ONCE:
            self._sending.popleft().result()

    def _chain(self, name: str) -> list[Span]:
        """The longest piece at each start, up to the first gap."""
        ends, chain, start = dict(sorted(self._pieces.get(name, ()))), [], 0
        while ends.get(start, 0) > start:
            chain.append((start, start := ends[start]))
        return chain

    def _delete(self, names: list[str]) -> None:
        with suppress(RunError):  # the next connector finds them
            for name in names:
                self._objects.delete([name])

    def _name(self, part: str, span: Span) -> str:
        return f"{self._folder}/{part}/{span[0]}-{span[1]}"

    def _shown(self, part: Part) -> str:
        return self._objects.shown(f"{self._folder}/{part.name}/")
