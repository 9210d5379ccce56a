"""Where several members share a process: whose a thread is, and so whose its files and its lines are."""

import builtins
import functools
import io
import os
import re
import sys
import threading
from collections.abc import Collection
from typing import Any, TextIO

JSON_LINE = b'{"time":'  # it names its member itself
_LABEL = re.compile(rb"\[member ([\w.-]+)\] ")
_LONGEST_LINE = 1 << 16

_openers: dict[int, str] = {}  # by descriptor


def owner() -> str:
    """The member for which this thread works. Empty for a member that has a process to itself."""
    return owner_of(threading.current_thread())


def owner_of(thread: threading.Thread) -> str:
    return getattr(thread, "composer_member", "")


def work_for(member: str) -> str:
    """Returns the one for which this thread has worked so far."""
    thread = vars(threading.current_thread())
    before: str = thread.get("composer_member", "")
    thread["composer_member"] = member
    return before


def is_anothers(file: Any) -> bool:
    return _openers.get(file.fileno(), "") not in ("", owner())


def follow_owners() -> None:
    """A thread works for the member that has started it, and a file is its opener's. Python has no hook for either."""
    start, open_file = threading.Thread.start, io.open

    @functools.wraps(start)
    def start_thread(thread: threading.Thread) -> None:
        vars(thread).setdefault("composer_member", owner())
        start(thread)

    @functools.wraps(open_file, assigned=("__name__", "__qualname__", "__doc__"))
    def open_own(*arguments: Any, **keywords: Any) -> Any:
        file = open_file(*arguments, **keywords)
        _openers[file.fileno()] = owner()
        return file

    open_own.__module__ = "io"
    threading.Thread.start = start_thread  # type: ignore[method-assign, assignment]
    io.open = builtins.open = open_own


def label_output(results_from: Collection[str], stdout_too: bool = True) -> None:
    """Each line begins with "[member NAME] ". The standard output is left to those `results_from`, if any."""
    results = {member: os.dup(1) for member in results_from}
    if results:
        os.dup2(2, 1)
    if stdout_too or results:
        sys.stdout = _labelling(sys.stdout, results)
    sys.stderr = _labelling(sys.stderr, {})


def unlabelled(line: bytes) -> tuple[str, bytes]:
    """The member that a line may name, and the rest."""
    label = _LABEL.match(line)
    return (label[1].decode(), line[label.end() :]) if label else ("", line)


def end_lines() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(lines := getattr(stream, "buffer", None), _Lines):
            lines.end()


def _labelling(stream: TextIO, results: dict[str, int]) -> TextIO:
    lines: Any = _Lines(stream.fileno(), results)
    return io.TextIOWrapper(lines, stream.encoding, stream.errors, write_through=True)


class _Lines(io.RawIOBase):
    """Writes whole lines, as `print` gives a line in pieces, and another member may come between them."""

    def __init__(self, descriptor: int, results: dict[str, int]) -> None:
        self.name = self._descriptor = descriptor
        self._results = results
        self._begun: dict[str, bytes] = {}

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, data: Any) -> int:
        if (member := owner()) in self._results:
            _write_all(self._results[member], data)
            return len(data)
        *lines, rest = (self._begun.pop(member, b"") + bytes(data)).split(b"\n")
        if len(rest) > _LONGEST_LINE:
            lines.append(rest)
        elif rest:
            self._begun[member] = rest
        self._write(member, lines)
        return len(data)

    def end(self) -> None:
        while self._begun:
            member, rest = self._begun.popitem()
            self._write(member, [rest])

    def _write(self, member: str, lines: list[bytes]) -> None:
        label = f"[member {member}] ".encode() if member else b""
        for line in lines:
            _write_all(self._descriptor, b"%b%b\n" % (b"" if line.startswith(JSON_LINE) else label, line))


def _write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]
