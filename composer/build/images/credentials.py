"""Who we are to a registry."""

import os
from dataclasses import dataclass, field

from composer.errors import ComposerError

USER, PASSWORD = "COMPOSER_REGISTRY_USER", "COMPOSER_REGISTRY_PASSWORD"


@dataclass(frozen=True)
class Credentials:
    user: str
    password: str = field(repr=False)
    is_refresh_token: bool = False


def from_environment() -> Credentials | None:
    """These are for the registry that is pushed to, and no other sees them."""
    return Credentials(os.environ.get(USER, ""), os.environ[PASSWORD]) if os.environ.get(PASSWORD) else None


def from_docker_config(host: str) -> Credentials | None:
    """What `docker login` stored, in its file or with a credential helper."""
    from docker.auth import load_config
    from docker.credentials import StoreError
    from docker.errors import DockerException

    try:
        entry = {key.lower(): value for key, value in (load_config().resolve_authconfig(host) or {}).items()}
    except (DockerException, StoreError) as error:
        raise ComposerError(f"Docker's credentials for {host} cannot be read: {error}") from None
    if entry.get("identitytoken"):
        return Credentials("", entry["identitytoken"], is_refresh_token=True)
    return Credentials(entry["username"], entry["password"]) if entry.get("password") else None
