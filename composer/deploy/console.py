"""Shows what members print, each line under its member's name, be they processes or containers."""

import os
import shutil
import sys
import threading
from collections.abc import Collection, Iterable
from itertools import groupby
from operator import itemgetter

from broker_runtime.data.blueprint import Blueprint
from broker_runtime.system.logs import labelled
from broker_runtime.system.owners import unlabelled


def stdout_sinks(blueprint: Blueprint) -> set[str]:
    """The members whose standard output is the run's result. For a group, that is its lead."""
    sinks = (node for node in blueprint.nodes if node.kind == "sink" and node.uses == "stdout")
    return {blueprint.housemates(member)[0] for node in sinks for member in node.members}


class Console:
    def __init__(self, json_logs: bool, members: Iterable[str] = (), results_from: Collection[str] = ()) -> None:
        self._json_logs, self._results_from = json_logs, results_from
        self._width = max(map(len, members), default=0)
        self._showing = threading.Lock()
        self._footer = ""

    def show(self, member: str, lines: list[bytes], from_stdout: bool) -> None:
        """Lines come without their ends. Those of no member, such as Compose's own, have an empty name."""
        with self._showing:
            footer = self._footer
            self._draw("")
            if from_stdout and member in self._results_from:
                sys.stdout.buffer.writelines(line + b"\n" for line in lines)
                sys.stdout.flush()
            else:
                for author, own in groupby(map(unlabelled, lines), key=itemgetter(0)):
                    self._write(author or member, [line for _, line in own], from_stdout)
            self._draw(footer)

    def show_footer(self, text: str) -> bool:
        """A line that stays below all others, on a terminal that no sink writes to. Returns whether one shows."""
        is_free = sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and not self._results_from
        with self._showing:
            self._draw(text[: shutil.get_terminal_size().columns - 1] if is_free else "")
        return bool(self._footer)

    def _draw(self, footer: str) -> None:
        if footer != self._footer:
            self._footer = footer
            print(f"\r\x1b[K{footer}", end="", file=sys.stderr, flush=True)

    def _write(self, member: str, lines: list[bytes], from_stdout: bool) -> None:
        self._width = max(self._width, len(member))
        out = sys.stdout if from_stdout and member and not self._results_from else sys.stderr
        name, label = (member, member.ljust(self._width)) if member else ("compose", "")
        shown = (labelled(line.decode(errors="replace"), name, label, self._json_logs) for line in lines)
        out.write("".join(f"{line}\n" for line in shown))
        out.flush()
