"""How the two ends of a link on one host share the sender's arena.

The receiver opens a socket in a folder that only the solution's members have, and the sender passes its arena through
that. Where any step fails, as it does between hosts, frames carry their own bodies.
"""

import hashlib
import mmap
import os
import socket
import threading
from contextlib import suppress
from pathlib import Path

from broker_runtime.data.codec.large import LARGE
from broker_runtime.data.codec.loads import Load
from broker_runtime.engine.wire.arena import Arena, Leases
from broker_runtime.engine.wire.frames import Ack, Frame, Subscribe


class Lender:
    """The sender's end. It holds each frame's blocks until the receiver has let go of them."""

    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._lent: dict[int, list[bytes]] = {}  # by the frame's number
        self._is_shared = False

    def offer(self, folder: str, subscribe: Subscribe) -> None:
        with suppress(OSError), _socket() as way:
            way.connect(str(_address(folder, subscribe)))
            self._arena.send(way, subscribe.generation.encode())

    def hear(self, ack: Ack) -> None:
        self._is_shared = ack.shares
        self._arena.has_readers |= ack.shares
        for number in [number for number in self._lent if number <= ack.frames and number not in ack.held]:
            del self._lent[number]

    def lend(self, number: int, frame: Frame, load: Load) -> list[bytes]:
        """Returns the parts of the body that the frame must carry itself."""
        if not self._is_shared or load.size < LARGE:
            return load.body()
        if load.is_bulky and not load.columnar and len(load.parts) == load.packets:
            blocks = list(map(self._in_arena, load.parts))
            frame.shared_rows = [self._arena.span_of(block) or block for block in blocks]
        else:
            blocks = [self._in_arena(load.parts[0]) if load.columnar else self._arena.join(load.body())]
            frame.shared_body = self._arena.span_of(blocks[0])
        if frame.shared_rows or frame.shared_body:
            self._lent[number] = blocks
            return []
        return blocks

    def _in_arena(self, part: bytes) -> bytes:
        return part if self._arena.span_of(part) else self._arena.join([part])


class Borrower:
    """The receiver's end. A frame is held for as long as anything has a view of it."""

    def __init__(self) -> None:
        self._mailbox: socket.socket | None = None
        self._memory: mmap.mmap | None = None
        self._leases, self._frames = Leases(), 0
        self._lock = threading.Lock()

    @property
    def shares(self) -> bool:
        return self._memory is not None

    def invite(self, folder: str, subscribe: Subscribe) -> bool:
        """Returns whether the sender has a way to offer its arena."""
        self._address, self._generation = _address(folder, subscribe), subscribe.generation.encode()
        self.close()
        with suppress(OSError):
            self._mailbox = _socket()
            self._address.unlink(missing_ok=True)
            self._mailbox.bind(str(self._address))
            return True
        return False

    def body_of(self, frame: Frame, own: memoryview) -> memoryview | list[bytes | memoryview]:
        """Sees every frame, as it comes."""
        self._frames += 1
        if self._mailbox:
            self._accept(self._mailbox)
        if not (frame.shared_body or frame.shared_rows):
            return own
        assert self._memory
        with self._lock:
            memory = self._leases.grant(self._frames, memoryview(self._memory))
        if frame.shared_body:
            return memory[slice(*frame.shared_body)]
        return [row if isinstance(row, bytes) else memory[row[0] : row[1]] for row in frame.shared_rows]

    def held(self) -> list[int]:
        with self._lock:
            self._leases.sweep()
            return list(self._leases.open)

    def close(self) -> None:
        if self._mailbox:
            self._mailbox.close()
            with suppress(OSError):
                self._address.unlink()
        self._mailbox = None

    def _accept(self, mailbox: socket.socket) -> None:
        """An offer comes before the first frame. One from an earlier generation may come before that."""
        with suppress(OSError):
            while self._memory is None:
                generation, descriptors, *_ = socket.recv_fds(mailbox, 1024, 1)
                for descriptor in descriptors:
                    with os.fdopen(descriptor, "rb", buffering=0):
                        if generation == self._generation:
                            self._memory = mmap.mmap(descriptor, 0, prot=mmap.PROT_READ)
        self.close()


def _socket() -> socket.socket:
    made = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    made.setblocking(False)
    return made


def _address(folder: str, subscribe: Subscribe) -> Path:
    """Short, as a socket's path must be; and the same after a kill, so that none pile up."""
    return Path(folder, hashlib.sha256(subscribe.link.encode()).hexdigest()[:9])
