"""How the two ends of a link on one host share the sender's arena.

The receiver opens a socket in a folder that only the solution's members have, and the sender passes its arena through
that. Where any step fails, as it does between hosts, frames carry their own bodies.

With the arena comes a plain socket, the line. It takes over from the gRPC stream after the first frame whose packets
lie in the arena, as a gRPC message costs more than copying a megabyte.
"""

import hashlib
import mmap
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from broker_runtime.data.codec.large import LARGE
from broker_runtime.data.codec.loads import Load
from broker_runtime.engine.wire.arena import Arena, Leases
from broker_runtime.engine.wire.frames import Ack, Frame, Subscribe


class Line:
    """Messages on a socket. The end that reads learns of a break."""

    def __init__(self, end: socket.socket) -> None:
        end.set_inheritable(False)
        end.setblocking(True)
        self._end = end

    def put(self, message: bytes) -> None:
        with suppress(OSError):
            self._end.sendall(len(message).to_bytes(8) + message, socket.MSG_NOSIGNAL)

    def messages(self) -> Iterator[bytes]:
        with suppress(OSError), self._end.makefile("rb") as stream:
            while len(head := stream.read(8)) == 8:
                if len(message := stream.read(size := int.from_bytes(head))) < size:
                    return
                yield message

    def hang_up(self) -> None:
        with suppress(OSError):
            self._end.shutdown(socket.SHUT_RDWR)


class Lender:
    """The sender's end. It holds each frame's blocks until the receiver has let go of them."""

    def __init__(self, arena: Arena) -> None:
        self.line: Line | None = None
        self._arena = arena
        self._lent: dict[int, list[bytes]] = {}  # by the frame's number
        self._is_shared = False

    def offer(self, folder: str, subscribe: Subscribe) -> None:
        with suppress(OSError), _mailbox() as way:
            way.connect(str(_address(folder, subscribe)))
            own, other = socket.socketpair()
            self.line = Line(own)
            with other:
                self._arena.send(way, subscribe.generation.encode(), other.fileno())

    def hear(self, ack: Ack) -> None:
        self._is_shared = ack.shares
        self._arena.has_readers |= ack.shares
        for number in ack.released:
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
        if frame.is_shared:
            self._lent[number] = blocks
            return []
        return blocks

    def _in_arena(self, part: bytes) -> bytes:
        return part if self._arena.span_of(part) else self._arena.join([part])


class Borrower:
    """The receiver's end. A frame is held for as long as anything has a view of it."""

    def __init__(self) -> None:
        self.line: Line | None = None  # once it has the arena too
        self._mailbox: socket.socket | None = None
        self._leases, self._frames = Leases(), 0
        self._lock = threading.Lock()

    def invite(self, folder: str, subscribe: Subscribe) -> bool:
        """Returns whether the sender has a way to make its offer."""
        self._address, self._generation = _address(folder, subscribe), subscribe.generation.encode()
        with suppress(OSError):
            self._mailbox = _mailbox()
            self._address.unlink(missing_ok=True)
            self._mailbox.bind(str(self._address))
            return True
        return False

    def body_of(self, frame: Frame, own: memoryview) -> memoryview | list[bytes | memoryview]:
        """Sees every frame, as it comes."""
        self._frames += 1
        if self._mailbox:
            self._accept(self._mailbox)
        if not frame.is_shared:
            return own
        with self._lock:
            memory = self._leases.grant(self._frames, memoryview(self._memory))
        if frame.shared_body:
            return memory[slice(*frame.shared_body)]
        return [row if isinstance(row, bytes) else memory[row[0] : row[1]] for row in frame.shared_rows]

    def released(self) -> list[int]:
        """Since it was last asked."""
        with self._lock:
            return self._leases.sweep()

    def close_mailbox(self) -> None:
        if self._mailbox:
            self._mailbox.close()
            with suppress(OSError):
                self._address.unlink()
        self._mailbox = None

    def _accept(self, mailbox: socket.socket) -> None:
        """An offer comes before the first frame. One from an earlier generation may come before that."""
        with suppress(OSError):
            while self.line is None:
                generation, descriptors, *_ = socket.recv_fds(mailbox, 1024, 2)
                try:
                    if generation == self._generation and len(descriptors) == 2:
                        self._memory = mmap.mmap(descriptors[0], 0, prot=mmap.PROT_READ)
                        self.line = Line(socket.socket(fileno=descriptors.pop()))
                finally:
                    for descriptor in descriptors:
                        os.close(descriptor)
        self.close_mailbox()


def _mailbox() -> socket.socket:
    made = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    made.setblocking(False)
    return made


def _address(folder: str, subscribe: Subscribe) -> Path:
    """Short, as a socket's path must be; and the same after a kill, so that none pile up."""
    return Path(folder, hashlib.sha256(subscribe.link.encode()).hexdigest()[:9])
