"""`compose stop`, be it of local processes or of containers."""

from pathlib import Path

from composer.deploy.docker import containers
from composer.deploy.local.lock import stop_local_run
from composer.folders import home_of


def stop(file: Path) -> bool:
    """Returns, once it has stopped, whether it was running."""
    return stop_local_run(home_of(file)) or containers.stop(file)
