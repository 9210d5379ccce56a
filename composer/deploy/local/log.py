"""What the last local run has printed, for `compose logs`."""

import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from broker_runtime.system.files import PRIVATE

FILE = "run.log"
LARGEST = 8 << 20  # bytes; it then begins anew, and one older file is kept


class RunLog:
    def __init__(self, home: Path) -> None:
        self._file, self._older = home / FILE, home / f"{FILE}.1"
        self._writing = threading.Lock()

    def begin(self) -> None:
        for file in (self._older, self._file):
            file.unlink(missing_ok=True)
        self._file.touch(PRIVATE)

    def add(self, member: str, lines: list[bytes]) -> None:
        label = member.encode() + b"\t"
        with self._writing, suppress(OSError), self._file.open("ab") as file:  # a full disk must not end the run here
            file.writelines(label + line + b"\n" for line in lines)
            if file.tell() > LARGEST:
                self._file.replace(self._older)
                self._file.touch(PRIVATE)

    def written_at(self) -> float:
        return self._file.stat().st_mtime if self._file.exists() else 0

    def lines(self, follow: bool, tail: int | None) -> Iterator[tuple[str, bytes]]:
        """`tail` counts for each member, as Docker's does."""
        file = self._file.open("rb")
        try:
            *past, rest = ((self._older.read_bytes() if self._older.exists() else b"") + file.read()).split(b"\n")
            lasts: dict[str, deque[int]] = defaultdict(lambda: deque(maxlen=tail))
            for number, line in enumerate(past):
                lasts[_split(line)[0]].append(number)
            yield from (_split(past[number]) for number in sorted(it for own in lasts.values() for it in own))
            while follow:
                time.sleep(0.2)
                with suppress(FileNotFoundError):
                    is_replaced = not os.path.samestat(self._file.stat(), os.fstat(file.fileno()))
                    *new, rest = (rest + file.read()).split(b"\n")
                    yield from map(_split, new)
                    if is_replaced:
                        old, file = file, self._file.open("rb")
                        old.close()
        finally:
            file.close()


def _split(line: bytes) -> tuple[str, bytes]:
    member, _, text = line.partition(b"\t")
    return member.decode(errors="replace"), text
