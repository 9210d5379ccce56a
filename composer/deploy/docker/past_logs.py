"""The logs that an engine has kept of containers or of services, as one."""

import heapq
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from queue import Empty, Queue
from typing import Any

from composer.deploy.docker.spelling import APPLICATION_LABEL, MEMBER_LABEL

Line = tuple[bytes, str, bytes]  # its time, its member and its text


@dataclass(frozen=True)
class Printer:
    id: str
    member: str
    is_running: bool
    read: Callable[..., Iterable[bytes]]  # takes the options of Docker's logs

    def lines(self, **options: Any) -> Iterator[Line]:
        rest = b""
        for chunk in self.read(stdout=True, stderr=True, timestamps=True, **options):
            *whole, rest = (rest + chunk).split(b"\n")
            for stamp, _, text in (line.partition(b" ") for line in whole):
                yield stamp, self.member, text


def printer_name(labels: Mapping[str, str]) -> str:
    return "/".join(filter(None, (labels.get(APPLICATION_LABEL), labels.get(MEMBER_LABEL))))


def merged(find: Callable[[], list[Printer]], follow: bool, tail: int | None) -> Iterator[tuple[str, bytes]]:
    """To follow is to go on through restarts, and to take in those that come later."""
    seen: dict[str, bytes] = {}  # the time of each one's last line

    def noted(printer: Printer, **options: Any) -> Iterator[Line]:
        after = seen.get(printer.id, b"")
        for line in (it for it in printer.lines(**options) if it[0] > after):
            seen[printer.id] = max(line[0], seen.get(printer.id, b""))
            yield line

    began = time.time()
    past = [noted(it, follow=False, tail="all" if tail is None else tail) for it in find()]
    yield from (line[1:] for line in heapq.merge(*past, key=lambda line: line[0]))
    arrived, readers = Queue[Line](10_000), dict[str, threading.Thread]()

    def read(printer: Printer) -> None:
        since = datetime.fromisoformat(seen[printer.id].decode()).timestamp() if printer.id in seen else began
        with suppress(OSError):  # it has gone
            for line in noted(printer, follow=True, since=int(since)):
                arrived.put(line)

    while follow:
        for printer in find():
            if printer.id not in readers or (printer.is_running and not readers[printer.id].is_alive()):
                readers[printer.id] = threading.Thread(target=read, args=(printer,), daemon=True)
                readers[printer.id].start()
        until = time.monotonic() + 1
        with suppress(Empty):
            while (left := until - time.monotonic()) > 0:
                yield arrived.get(timeout=left)[1:]
