"""The two questions that a build with nothing to do has for the engine.

The `docker` program answers them in a fraction of the time that importing the library takes.
"""

import subprocess
from contextlib import suppress


def image_names(*patterns: str) -> set[str] | None:
    """None where the program is missing or gets no answer."""
    listing = _docker("images", "--format={{.Repository}}:{{.Tag}}", *(f"--filter=reference={it}" for it in patterns))
    return None if listing is None else set(listing.split())


def has_id(name: str, image_id: str) -> bool:
    return _docker("image", "inspect", "--format={{.Id}}", name) == image_id


def _docker(*arguments: str) -> str | None:
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.run(["docker", *arguments], capture_output=True, text=True, check=True).stdout.strip()
    return None
