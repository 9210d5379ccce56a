"""How `compose scale` asks a running connector: by a file beside its status, as no port is published."""

import secrets
import sys
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct, json

from broker_runtime.engine.placement import Placement
from broker_runtime.system.files import read_record, write_atomically


class Request(Struct):
    id: str
    launch: str
    replicas: dict[str, int]
    format_version: int = 1


def ask(folder: Path, launch: str, replicas: dict[str, int]) -> str:
    """Returns the id under which the status will show the answer."""
    request = Request(secrets.token_hex(8), launch, replicas)
    write_atomically(folder / f"scale-{request.id}.json", json.encode(request))
    return request.id


def take_requests(folder: Path, launch: str) -> Iterator[Request]:
    for file in folder.glob("scale-*.json"):
        request = read_record(file, Request)
        file.unlink(missing_ok=True)
        if request and request.launch == launch:
            yield request


if __name__ == "__main__":
    placement = Placement.from_environment()
    counts = {name: int(count) for name, _, count in (word.partition("=") for word in sys.argv[1:])}
    print(ask(Path(placement.state), placement.launch, counts))
