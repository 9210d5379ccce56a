"""`compose peek`: the packets that leave one port of a running solution."""

import secrets
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.engine.connector.peeks import ENDED
from broker_runtime.engine.wire.control import Peeked
from broker_runtime.system.wording import quoted, suggestion
from composer.check.ready_made import with_ready_made
from composer.errors import ComposerError, UsageError
from composer.spec.frontends import load
from composer.workflows.sites import Where, decoded, site_of


def peek(file: Path, sender: str, where: Where) -> Generator[Peeked, None, None]:
    """Until the run ends."""
    wish = _connected(file, sender)
    site, id = site_of(file, where), secrets.token_hex(8)
    try:
        if (answer := site.ask("peek", id, *wish)) == ENDED:
            raise ComposerError(f"{file} is not running. Start it, or say with --on where it runs.")
        while answer != ENDED:
            yield from (decoded(line, Peeked) for line in answer.splitlines())
            answer = site.ask("peek", id, *wish)
    finally:
        with suppress(ComposerError):
            site.ask("peek", id)


def _connected(file: Path, sender: str) -> tuple[str, str]:
    """A component with one connected port needs no port's name."""
    solution = with_ready_made(load(file))
    name, _, port = sender.partition(".")
    if name not in solution.components:
        raise UsageError(f"{file} has no component {quoted(name)}.{suggestion(name, solution.components, 'It has')}")
    ports = sorted({link.connection.source_port for link in solution.links if link.connection.source == name})
    if not ports:
        raise UsageError(f"Nothing is connected after {name}, so nothing leaves it. Peek at one of its senders.")
    port = port or (ports[0] if len(ports) == 1 else DEFAULT_PORT)
    if port not in ports:
        raise UsageError(f"Name a connected port of {name}: {', '.join(f'{name}.{it}' for it in ports)}.")
    return name, port
