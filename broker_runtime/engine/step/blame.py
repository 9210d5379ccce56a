"""Finds the packet that kills its process. What a dying process knows is in files that the next one reads.

Noting each call has a cost, so it begins after a death. The packets that were in a call at the next death are
suspects, and are then called alone. One that dies alone often enough is guilty, and is set aside with no call.
Where bricks share a process, alone means that none of them is in another call.
"""

import faulthandler
import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

import msgspec

from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.errors import RunError
from broker_runtime.system.files import write_atomically
from broker_runtime.system.logs import fit_to_show

STEP = str(Path(__file__).parent)
CALLERS = ("calls", "direct")
DIGEST = 12
CAREFUL_CHECKPOINTS = 3  # for which calls are noted after a death that may have had nothing to do with them
CAREFUL_SECONDS = 3.0
GLANCE = 0.01  # seconds
MOST_GUILTY = 1000
HOPELESS = 3  # with so many guilty and no call that has returned, it is the brick's fault
FATAL = "Fatal Python error: "
KILLED = "It killed its process, as the out-of-memory killer or a call of exit() in a library does."


class Record(msgspec.Struct):
    run_id: str = ""
    deaths: int = 0  # as the connector counted them when the process began
    suspects: dict[bytes, int] = {}  # how often each has died alone
    guilty: dict[bytes, tuple[str, str]] = {}  # the cause and the traceback
    crowds: int = 0  # deaths with several packets under way
    succeeded: bool = False


class Company:
    """The bricks of one process."""

    def __init__(self) -> None:
        self.blames: list[Blame] = []
        self._alone: Blame | None = None  # the one that calls a suspect, or waits to
        self._changed = threading.Condition()

    @contextmanager
    def turn(self, blame: "Blame", is_suspect: bool) -> Iterator[None]:
        """In which to begin a call. One that waits for its receiver is as good as over, and must not be waited for."""
        with self._changed:
            while (alone := self._alone) and alone is not blame and not alone.is_held_up():
                self._changed.wait(GLANCE)
            if is_suspect:
                self._alone = blame
                while any(other.is_calling for other in self.blames if other is not blame):
                    self._changed.wait(GLANCE)
            yield

    def note_end(self, blame: "Blame") -> None:
        with self._changed:
            self._alone = None if self._alone is blame else self._alone
            self._changed.notify_all()


class Blame:
    def __init__(self, folder: Path, member: str, timeout: float | None, retries: int) -> None:
        self._record_file, self._calls_file = folder / f"{member}.record", folder / f"{member}.calls"
        self._timeout, self._retries = timeout, retries
        self._last_trace = _read(trace_file := folder / f"{member}.trace").decode(errors="replace")
        self.trace = trace_file.open("a")
        self._record = Record()
        self._running: dict[object, bytes] = {}
        self._lock = threading.Lock()
        self._calls: int | None = None  # the open file, while calls are noted
        self._checkpoints, self._since = 0, time.monotonic()
        noted = _read(self._calls_file)
        self._last_calls = {noted[at : at + DIGEST] for at in range(4, 4 + int.from_bytes(noted[:4]), DIGEST)}
        self._company = Company()
        self.is_held_up: Callable[[], bool] = lambda: False
        faulthandler.enable(self.trace)

    def join(self, company: Company, is_held_up: Callable[[], bool]) -> None:
        self._company, self.is_held_up = company, is_held_up
        company.blames.append(self)

    @property
    def is_calling(self) -> bool:
        return bool(self._running) and not self.is_held_up()

    @property
    def careful(self) -> bool:
        return self._calls is not None

    def judge(self, run_id: str, deaths: int) -> bool:
        """Learn from the last process. Returns whether its death was a packet's doing."""
        stored = msgspec.msgpack.decode(_read(self._record_file) or b"\x80", type=Record)
        record = self._record = stored if stored.run_id == run_id else Record(run_id)
        died, record.deaths = deaths > record.deaths, deaths
        # A process has one file for a crash, whichever brick it was.
        traces = (other._last_trace for other in self._company.blames)
        self._last_trace = next((trace for trace in traces if trace.startswith(FATAL)), self._last_trace)
        explained = died and not _is_no_calls_doing(self._last_trace) and self._accuse(self._last_calls)
        write_atomically(self._record_file, msgspec.msgpack.encode(record))
        self._calls_file.unlink(missing_ok=True)
        self.trace.truncate(0)
        if died or record.suspects or record.guilty:
            self._calls = os.open(self._calls_file, os.O_WRONLY | os.O_CREAT, 0o600)
        if explained and not record.succeeded and len(record.guilty) >= HOPELESS:
            cause, _ = next(reversed(record.guilty.values()))
            raise RunError(f"dies on everything: on each of its first {HOPELESS} packets. Of the last: {cause}")
        return explained

    def first_suspect(self, packets: Parcel) -> int | None:
        suspects, guilty = self._record.suspects, self._record.guilty
        digests = _digests(packets) if suspects or guilty else []
        return next((index for index, digest in enumerate(digests) if digest in suspects or digest in guilty), None)

    def verdict(self, packet: Parcel) -> tuple[str, str] | None:
        """The cause and the traceback, if this one packet is guilty."""
        return self._record.guilty.get(_digests(packet)[0]) if self._record.guilty else None

    def begin(self, call: object, packets: Parcel) -> None:
        digests = b"".join(_digests(packets))
        with self._company.turn(self, digests in self._record.suspects), self._lock:
            self._running[call] = digests
            self._note()

    def end(self, call: object, returned: bool) -> None:
        with self._lock:
            digests, record = self._running.pop(call, b""), self._record
            self._note()
            if record.suspects.pop(digests, None) or (returned and not record.succeeded):
                record.succeeded |= returned
                write_atomically(self._record_file, msgspec.msgpack.encode(record))
        if not self._running:
            self._company.note_end(self)

    def checkpointed(self) -> None:
        self._checkpoints += 1
        long_enough = self._checkpoints >= CAREFUL_CHECKPOINTS and time.monotonic() > self._since + CAREFUL_SECONDS
        with self._lock:
            if self._calls is not None and long_enough and not (self._record.suspects or self._record.guilty):
                os.close(self._calls)
                self._calls = None
                self._calls_file.unlink()

    def _note(self) -> None:
        if self._calls is not None:
            digests = b"".join(self._running.values())
            os.pwrite(self._calls, len(digests).to_bytes(4) + digests, 0)

    def _accuse(self, digests: set[bytes]) -> bool:
        suspects, guilty = self._record.suspects, self._record.guilty
        had_company = any(other._last_calls for other in self._company.blames if other is not self)
        if len(digests) > 1 or (had_company and digests - suspects.keys()):
            narrows = not any(digest in suspects for digest in digests)
            suspects.update(dict.fromkeys(digests - suspects.keys(), 0))
            self._record.crowds += 1
            return narrows and self._record.crowds <= len(guilty) + 1
        for digest in digests:
            suspects[digest] = suspects.get(digest, 0) + 1
        if not digests or len(guilty) >= MOST_GUILTY:
            return False
        [digest], (cause, needed) = digests, self._cause()
        # A brick that has died on every packet so far is soon given up.
        if suspects[digest] >= needed or (guilty and not self._record.succeeded):
            del suspects[digest]
            guilty[digest] = cause, _users_frames(self._last_trace)
        return digest in guilty or self._last_trace.startswith("Timeout")

    def _cause(self) -> tuple[str, int]:
        """With the deaths that prove it. A kill from outside leaves no trace either, and so needs the most."""
        if self._last_trace.startswith("Timeout") and self._timeout:
            return (
                f"{timed_out(self._timeout)} It could not be interrupted, so its process was ended.",
                1 + self._retries,
            )
        heading = self._last_trace.partition("\n")[0]
        if heading.startswith(FATAL):
            return f"It killed its process: {heading.partition(': ')[2]}.", 2
        return KILLED, 3


def timed_out(timeout: float) -> str:
    return f'The call took longer than its "timeout" of {timeout:g} s.'


def _digests(packets: Parcel) -> list[bytes]:
    return [hashlib.blake2b(row, digest_size=DIGEST).digest() for row in packets.encoded()]


def _is_no_calls_doing(trace: str) -> bool:
    """A source or a sink of the same process has crashed."""
    crashed = trace.partition("Current thread")[2].partition("\n\n")[0]
    return any(f"/engine/member/{name}.py" in crashed for name in ("source_member", "hosted_sink"))


def _users_frames(trace: str) -> str:
    """Of the threads that were in a call, the part up to ours."""
    in_calls = (thread for thread in trace.split("\n\n") if any(f"{STEP}/{name}.py" in thread for name in CALLERS))
    threads = (thread.splitlines()[1:] for thread in in_calls)
    frames = [frame for thread in threads for frame in takewhile(lambda frame: STEP not in frame, thread)]
    return fit_to_show("\n".join(["Most recent call first:", *frames])) if frames else ""


def _read(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""
