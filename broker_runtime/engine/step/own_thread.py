"""The call that a step's own thread is in, and how another thread stops the step after it, or holds it in it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from broker_runtime.engine.step.call import CURRENT, Call


class OwnThread:
    def __init__(self) -> None:
        self.call = Call()  # its last
        self.gate = threading.Lock()  # it passes this to leave a call, and to send anything from within one
        self.interrupted = False

    def begin(self, call: Call) -> Call:
        CURRENT.set(call)
        self.call = call
        call.touched = self.interrupted
        return call

    def leave(self, call: Call) -> None:
        call.inside = False
        with self.gate:
            pass

    def interrupt(self) -> None:
        """From any thread: begin no further call."""
        self.interrupted = True
        self.call.touched = True

    def resume(self) -> None:
        self.interrupted = False

    @contextmanager
    def standing_in(self) -> Iterator[bool]:
        """Whether it is in a call that has sent nothing. If so, it gets no further until the end."""
        self.interrupt()
        if not self.gate.acquire(blocking=False):
            yield False
            return
        try:
            yield self.call.inside and self.call.touched and not self.call.spilled
        finally:
            self.gate.release()
