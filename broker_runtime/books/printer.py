"""How an application's lines are shown."""

import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import TextIO

from broker_runtime.system.logs import fit_to_show, labelled

_printing = threading.Lock()


@dataclass(frozen=True)
class Printer:
    name: str
    label: str = ""  # with none, the container engine adds one
    json_logs: bool = False

    def say(self, line: str, out: TextIO | None = None) -> None:
        line = labelled(fit_to_show(line), self.name, self.label, self.json_logs)
        with _printing, suppress(BrokenPipeError):
            print(line, file=out or sys.stderr, flush=True)

    def relay(self, out: TextIO, lines: list[bytes]) -> None:
        for line in lines:
            self.say(line.decode(errors="replace").rstrip("\r"), out)
