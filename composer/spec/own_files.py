"""Tells the user's own files from secrets and from what tools have made."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

_SECRET = re.compile(
    r"\.env(\..*|rc)?|.*\.env|\.(git|git-credentials|hg|svn|ssh|aws|docker|kube|netrc|pgpass|pypirc|composer)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|.*\.(key|p12|pfx|jks|keystore)"
    r"|(credentials|secrets?|service[-_]account.*)\.(json|ya?ml|toml|ini|txt)",
    re.IGNORECASE,
)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY")
_LARGEST_KEY_FILE = 64 << 10
_NEVER_IN_IMAGES = (".hg", ".svn", ".venv", ".envrc", ".docker", ".kube", ".git-credentials", "__pycache__")
_OUTPUT = ("blueprint.json", "docker-compose.yml")


def is_secret(path: Path) -> bool:
    if any(_SECRET.fullmatch(name) for name in (path.name, path.resolve().name)):
        return True
    return path.suffix != ".py" and _holds_private_key(path)


def _holds_private_key(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < _LARGEST_KEY_FILE and bool(_PRIVATE_KEY.search(path.read_bytes()))


def is_made(file: Path, root: Path) -> bool:
    """Whether a tool wrote it, or a folder between `root` and it."""
    return file.name in _OUTPUT or any(_is_tooling(folder) for folder in file.parents if root in folder.parents)


def files_under(folder: Path) -> Iterator[Path]:
    """All but what is secret, hidden, or made by a tool."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not _is_tooling(Path(parent, name))]
        files = (Path(parent, name) for name in names if name[0] != "." and name not in _OUTPUT)
        yield from (file for file in files if file.is_file() and not is_secret(file))


def public_files(root: Path) -> dict[str, Path]:
    """By path under `root`; a plain file has the empty path. Links are followed, as model caches are made of them."""
    if not root.is_dir():
        return {} if _is_private(root) else {"": root}
    found = {}
    for folder, folders, names in os.walk(root, followlinks=True):
        here = Path(folder).resolve()
        folders[:] = [
            it for it in folders if not _is_private(here / it) and not here.is_relative_to((here / it).resolve())
        ]
        for path in (Path(folder, name) for name in names):
            if path.is_file() and not _is_private(path):
                found[path.relative_to(root).as_posix()] = path
    return dict(sorted(found.items()))


def _is_private(path: Path) -> bool:
    """Whether it stays out of images, whatever folder it lies in."""
    # `is_secret` has looked into every other kind of file.
    return is_secret(path) or path.name in _NEVER_IN_IMAGES or (path.suffix == ".py" and _holds_private_key(path))


def _is_tooling(folder: Path) -> bool:
    marks = ("pyvenv.cfg", "conda-meta", ".composer-files.json")
    named = folder.name.startswith(".") or folder.name in ("__pycache__", "node_modules", "dead-letters")
    return named or any(os.path.lexists(folder / mark) for mark in marks)
