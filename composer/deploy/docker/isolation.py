"""How this machine's engine sets containers apart from its users, which decides who may read a mounted file."""

import functools
import os
from contextlib import suppress
from pathlib import Path

from composer.build.images import store


@functools.cache
def isolation() -> frozenset[str]:
    """Among others: "rootless", "userns" and "selinux". Empty where no engine answers."""
    own = Path(f"/run/user/{os.getuid()}")
    chosen = os.environ.get("DOCKER_HOST", "")
    config = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    places = (config, Path("/var/run/docker.sock"), own / "docker.sock", Path(chosen.removeprefix("unix://") or config))
    # An engine makes its socket anew at each start, so a build with nothing to do need not ask.
    stamps = [it.stat().st_ctime_ns if os.access(it, os.F_OK) else 0 for it in places]
    with suppress(ConnectionError):
        key = ("isolation", chosen, os.environ.get("DOCKER_CONTEXT", ""), stamps)
        return frozenset(store.remember(key, list[str], _ask))
    return frozenset()


def _ask() -> list[str]:
    import docker

    try:
        options = docker.from_env(timeout=10).info().get("SecurityOptions") or ()
    except (docker.errors.DockerException, OSError):
        raise ConnectionError from None
    return [option.partition(",")[0].removeprefix("name=") for option in options]
