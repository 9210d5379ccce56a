"""The shared memory in which a member lays large packets for its receivers on the same host.

It has no name, so the kernel frees it with the last process that has it. It is sealed, so nobody can shrink it and only
its maker can write to it. A block is reused once no view of it is left, and is never changed until then.
"""

import fcntl
import mmap
import os
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from pickle import PickleBuffer
from typing import cast

from broker_runtime.data.codec.large import LARGE, Piece
from broker_runtime.system.memory import memory_limit

MOST_BYTES = 256 << 20  # of addresses; memory is taken only as far as it is used
SHARE_OF_LIMIT = 16
PAGE = 1 << 14
# Linux's own numbers, as the Pythons of conda and uv are built without their names.
_CLOSE_ON_EXEC, _ALLOW_SEALING = 1, 2
_ADD_SEALS, _SEAL_SHRINK, _SEAL_GROW, _SEAL_FUTURE_WRITE = 1033, 0x2, 0x4, 0x10

Span = tuple[int, int]  # where a block starts, and where it stops


class Leases:
    """Tells when a view, and every slice of it, is gone."""

    # Before Python 3.13 the collector crashes on a view that has lent its buffer, so none may become garbage.
    _kept: dict[object, dict[int, memoryview]] = {}

    def __init__(self) -> None:
        self.open: dict[int, memoryview] = {}  # the oldest first
        self._key = object()
        self._kept[self._key] = self.open

    def __del__(self) -> None:
        self.sweep()
        if not self.open:
            self._kept.pop(self._key, None)

    def grant(self, number: int, guard: memoryview) -> memoryview:
        """The same bytes. The `obj` of this view and of its slices is `guard`, which cannot be released before them."""
        self.open[number] = guard
        return memoryview(PickleBuffer(guard))

    def sweep(self, thorough: bool = True) -> list[int]:
        """Those that have ended. Unless `thorough`, it looks no further than the first that has not."""
        ended = []
        for number, guard in self.open.items():
            try:
                guard.release()
                ended.append(number)
            except BufferError:
                if not thorough:
                    break
        for number in ended:
            del self.open[number]
        return ended


class Arena:
    """It serves one generation. Any thread may use it."""

    def __init__(self, leases: Leases | None = None) -> None:
        self.has_readers = False
        self._descriptor: int | None = None
        self._memory = memoryview(b"")
        self._writer: int | None = os.getpid()
        self._taken = bytearray()  # one for each page that has memory behind it
        self._leases = leases or Leases()
        self._spans: dict[int, Span] = {}  # by the id of the guard
        self._lock = threading.Lock()

    def send(self, way: socket.socket, message: bytes, along: int) -> None:
        """Its descriptor, `along` with another. Raises OSError where there can be no such memory."""
        with self._lock:
            if self._writer:
                if self._descriptor is None:
                    self._descriptor, self._memory = _sealed_memory()
                socket.send_fds(way, [message], [self._descriptor, along])

    def join(self, pieces: Sequence[Piece]) -> bytes:
        """As `b"".join`. What is large comes as a view where there is room; it serves as bytes, but has no methods."""
        size = sum(map(len, pieces))
        if size < LARGE or not self.has_readers or (block := self._block(size)) is None:
            return b"".join(pieces)
        at = 0
        for piece in pieces:
            block[at : (at := at + len(piece))] = piece
        return cast(bytes, block)

    def span_of(self, data: Piece) -> Span | None:
        """Where something that `join` gave lies, if it lies here."""
        span = self._spans.get(id(data.obj)) if isinstance(data, memoryview) else None
        return span if span and span[1] - span[0] == len(data) else None

    def successor(self) -> "Arena":
        """Nothing more is written here, as a receiver of a generation that is over may still be reading."""
        with self._lock:
            if self._descriptor is not None:
                os.close(self._descriptor)
            self._descriptor = self._writer = None
            self._leases.sweep()
            return Arena(self._leases)

    def _block(self, size: int) -> memoryview | None:
        wanted = bytes(-(-size // PAGE))
        with self._lock:
            if os.getpid() != self._writer:  # a fork shares the memory, but not what is known of it
                return None
            if (page := self._find(wanted, False)) < 0 and (page := self._find(wanted, True)) < 0:
                page = self._grow(len(wanted))
            if page < 0:
                return None
            self._taken[page : page + len(wanted)] = b"\1" * len(wanted)
            guard = self._memory[page * PAGE : page * PAGE + size]
            self._spans[id(guard)] = page * PAGE, page * PAGE + size
            return self._leases.grant(id(guard), guard)

    def _find(self, wanted: bytes, thorough: bool) -> int:
        """The first place that fits, so that little memory is ever touched, and that stays in the processor's cache."""
        for number in self._leases.sweep(thorough):
            start, stop = self._spans.pop(number, (0, 0))  # or an earlier arena's
            pages = -(-(stop - start) // PAGE)
            self._taken[start // PAGE : start // PAGE + pages] = bytes(pages)
        return self._taken.find(wanted)

    def _grow(self, pages: int) -> int:
        """Memory is claimed before it is touched, as a page that the kernel then refused would be a SIGBUS."""
        page = self._taken.rfind(1) + 1
        if self._descriptor is not None and (page + pages) * PAGE <= len(self._memory):
            with suppress(OSError):
                os.posix_fallocate(self._descriptor, page * PAGE, pages * PAGE)
                self._taken[page:] = bytes(pages)
                return page
        return -1


def arena_bytes() -> int:
    return int(min(MOST_BYTES, memory_limit() / SHARE_OF_LIMIT))


def _sealed_memory() -> tuple[int, memoryview]:
    size = arena_bytes()
    descriptor = _anonymous_file("composer", _CLOSE_ON_EXEC | _ALLOW_SEALING)
    try:
        os.ftruncate(descriptor, size)
        memory = memoryview(mmap.mmap(descriptor, size))
        fcntl.fcntl(descriptor, _ADD_SEALS, _SEAL_SHRINK | _SEAL_GROW | _SEAL_FUTURE_WRITE)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor, memory


def _anonymous_file(name: str, flags: int) -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name, flags)
    with suppress(ImportError, AttributeError):
        import ctypes

        if (descriptor := int(ctypes.CDLL(None).memfd_create(name.encode(), flags))) >= 0:
            return descriptor
    raise OSError("This system has no anonymous files.")
