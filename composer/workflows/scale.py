"""`compose scale`: asks the running connector for other replicas, and waits for its answer."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path

from broker_runtime.engine.connector.records import Status
from broker_runtime.engine.connector.requests import ask
from composer.deploy.docker import containers
from composer.errors import ComposerError, UsageError
from composer.folders import home_of
from composer.workflows.status import state_of, stored_status

GLANCE = 0.05  # seconds
TEARDOWN_PATIENCE = 30.0


def read_counts(words: Iterable[str]) -> dict[str, int]:
    counts = {}
    for word in words:
        name, _, count = word.partition("=")
        if not (name and count.isascii() and count.isdigit() and len(count) < 10):
            raise UsageError(f'Write "{word}" as COMPONENT=N, such as {name or "grade"}=4.')
        counts[name] = int(count)
    return counts


def scale(file: Path, counts: dict[str, int]) -> None:
    """Returns once the run has them. A local run starts its own processes; containers are started from here."""
    before = status = _running(file, None)
    request = ""
    while request not in status.answers:  # a connector that has crashed is asked again
        request, status = _ask(file, status, counts)
    if containers.may_exist(file):
        _clear_up(file, status, {*before.members, *(f"{name}.{at}" for name in counts for at in range(counts[name]))})
    if refusal := status.answers[request]:
        raise UsageError(f"{refusal} The run goes on as it was.")


def _ask(file: Path, before: Status, counts: dict[str, int]) -> tuple[str, Status]:
    request = ask(home_of(file) / "state", before.launch, counts)

    def is_over(status: Status) -> bool:
        return request in status.answers or status.connector_restarts != before.connector_restarts

    status = _await(file, before.launch, lambda it: is_over(it) or request in it.requests)
    if containers.may_exist(file) and not is_over(status):
        from composer.deploy.docker import replicas

        for name, count in counts.items():
            replicas.provide(file, name, count)
    return request, _await(file, before.launch, is_over)


def _clear_up(file: Path, status: Status, members: set[str]) -> None:
    """A replica is a spare once its `teardown` has run."""
    from composer.deploy.docker import replicas

    surplus = replicas.copies_among(file, members - status.members.keys())
    deadline = time.monotonic() + TEARDOWN_PATIENCE
    _await(file, status.launch, lambda it: surplus.keys() <= {*it.spares} or time.monotonic() > deadline)
    replicas.remove(surplus.values())


def _await(file: Path, launch: str, condition: Callable[[Status], bool]) -> Status:
    while not ((status := stored_status(file, launch)) and condition(status)):
        _running(file, launch)
        time.sleep(GLANCE)
    return status


def _running(file: Path, launch: str | None) -> Status:
    status = stored_status(file, launch)
    if status and state_of(status) in ("starting", "running"):
        return status
    if launch is None:
        raise UsageError(f'{file} is not running. For its next start, change "replicas" in the file.')
    raise ComposerError("The run has ended before its replicas could change.")
