"""`compose stop`, be it of local processes, of containers or on a cluster."""

from pathlib import Path

from broker_runtime.engine.connector.records import Status
from composer.errors import ComposerError
from composer.spec.books import book_file
from composer.workflows.sites import Where, decoded, site_of


def stop(file: Path, where: Where) -> bool:
    """Returns, once it has stopped, whether it was running."""
    site = site_of(file, where)
    last = site.ask("stop") if where.is_cluster and not book_file(file) else b""
    was_up = site.halt()
    if last and (verdict := decoded(last, Status).verdict) and verdict.outcome == "failed":
        raise ComposerError(f"{file} is stopped, but its run has failed. {verdict.message}")
    return was_up
