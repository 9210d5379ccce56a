"""Takes Docker Compose's output apart again, into each member's lines and Compose's own."""

import os
import re
import select
import signal
import sys
from collections.abc import Mapping

from composer.deploy.console import Console

# Compose clears the line even in a pipe, whatever it is told. Version 1 writes "grade_1", and version 2 "grade-1".
_PREFIX = re.compile(rb"(?:\r?\x1b\[2?K)*(?:([\w.-]+)[-_]\d+ +\| )?")


class ComposeLog:
    def __init__(self, console: Console, members: Mapping[str, str] | None = None) -> None:
        """`members` are by service. Any other service is shown under its own name."""
        self._console, self._members = console, members or {}

    def relay(self, lines: list[bytes], is_stdout: bool) -> None:
        for line in lines:
            prefix = _PREFIX.match(line)
            assert prefix
            member = self._member_of((prefix[1] or b"").decode())
            try:
                self._console.show(member, [line[prefix.end() :]], is_stdout)
            except BrokenPipeError:  # as behind `head`, which has seen enough
                _silence_broken_pipes()
                os.kill(os.getpid(), signal.SIGTERM)

    def _member_of(self, container: str) -> str:
        """Compose 2 of before November 2023 starts a container's name with the project's."""
        service = container
        while service and service not in self._members:
            service = service.partition("-")[2]
        return self._members.get(service, container)


def _silence_broken_pipes() -> None:
    pipes = select.poll()
    for out in (sys.stdout, sys.stderr):
        pipes.register(out, 0)
    for descriptor, _ in pipes.poll(0):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
