"""The profile and the file of variables that a command was given. As variables, they reach all that it starts."""

import os
from pathlib import Path

from composer.errors import UsageError

PROFILE = "COMPOSER_PROFILE"
ENV_FILE = "COMPOSER_ENV_FILE"
PUBLIC = "COMPOSER_PUBLIC"  # a push may go where anyone can pull from


def profile() -> str:
    return os.environ.get(PROFILE, "")


def refuse_profile(file: Path) -> None:
    """For any kind of file but Composer's own solution."""
    if profile():
        raise UsageError(f"{file.name} cannot have profiles; only a solution file can. Leave out --profile.")


def in_profile(name: str) -> str:
    """What each profile has for itself is named apart."""
    return f"{name}@{profile()}" if profile() else name


def chosen_env_file() -> Path | None:
    return Path(os.environ[ENV_FILE]).absolute() if os.environ.get(ENV_FILE) else None


def env_file_in(folder: Path) -> Path:
    return chosen_env_file() or folder / ".env"
