"""Ends the processes that an earlier life of a member has left, such as a pool's workers. Only Linux lists them."""

import os
import signal
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def end_descendants() -> None:
    """Of this process."""
    parents = {pid: int(text.rpartition(b")")[2].split()[1]) for pid, text in _of_each_process("stat")}
    generation = children = [pid for pid, parent in parents.items() if parent == os.getpid()]
    while generation:
        _kill(generation)
        generation = [pid for pid, parent in parents.items() if parent in generation]
    for pid in children:
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)


def end_heirs(group: int, name: str, value: str) -> None:
    """Those in our own process `group` that have inherited this variable from a process that has died."""
    mark = os.fsencode(f"{name}={value}")
    members = [pid for pid, text in _of_each_process("stat") if int(text.rpartition(b")")[2].split()[2]) == group]
    for pid in members:
        with suppress(OSError):
            _kill([pid] if mark in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0") else [])


def _of_each_process(file: str) -> Iterator[tuple[int, bytes]]:
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if text := (folder / file).read_bytes():
                yield int(folder.name), text


def _kill(pids: list[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)
