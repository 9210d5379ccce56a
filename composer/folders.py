"""Where Composer finds its own files, and where it keeps its cache."""

import os
from pathlib import Path

import platformdirs

import broker_runtime
from broker_runtime.data.letter_files import FOLDER, LetterFiles
from composer.selection import in_profile, profile

RUNTIME = Path(broker_runtime.__file__).parent

# A wheel carries these inside the package; a clone has them beside it.
_PACKAGE = Path(__file__).parent
_DATA = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent
TEMPLATES = _DATA / "templates"
PROTOS = _DATA / "protos"

# What the runtime needs in every component's environment.
RUNTIME_REQUIREMENTS = ("cloudpickle>=3", "grpcio>=1.49.1", "msgspec>=0.23", "ormsgpack>=1.10", "protobuf>=3.20")
# Beside those, for a brick that has a KeyedState. It has no wheel for later Pythons, and only large state needs it.
KEYED_REQUIREMENTS = ("rocksdict>=0.3.29; python_version < '3.15'",)
CONNECTOR_REQUIREMENTS = ("prometheus-client>=0.20",)
REMOTE_STATE_REQUIREMENTS = ("s3fs>=2024.2", "aiobotocore>=2.16")  # from which a write can have a condition


def home_of(file: Path) -> Path:
    """Composer's private folder for the solution in `file`."""
    return file.resolve().parent / ".composer" / in_profile(file.name)


def chosen_folder(file: Path, state: str) -> Path | None:
    """The folder that a solution's `state` names, if it names one."""
    return None if not state or "://" in state else (file.absolute().parent / Path(state).expanduser()).resolve()


def letters_folder(file: Path, state: str) -> Path:
    if chosen := chosen_folder(file, state):
        return chosen / FOLDER
    folder = file.absolute().parent / FOLDER
    return folder / in_profile(file.name) if profile() else folder


def letters_of(file: Path, component: str, state: str) -> Path:
    """Where the solution in `file` has that component's dead letters."""
    return LetterFiles(letters_folder(file, state), in_profile(file.name)).of(component)


def results_folder(file: Path, state: str) -> Path:
    """What its bricks with `cache` have kept."""
    return (chosen_folder(file, state) or home_of(file)) / "cache"


def models_folder(file: Path) -> Path:
    return home_of(file) / "models"


def cache_folder(*parts: str) -> Path:
    folder = Path(os.environ.get("COMPOSER_CACHE") or platformdirs.user_cache_dir("composer"), *parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder
