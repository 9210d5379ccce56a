"""The files that never go into an image, whatever folder they lie in."""

import os
from pathlib import Path

from composer.spec.own_files import holds_private_key, is_secret

_TOOLING = (".hg", ".svn", ".venv", ".envrc", ".docker", ".kube", ".git-credentials", "__pycache__")


def is_private(path: Path) -> bool:
    # `is_secret` has looked into every other kind of file.
    return is_secret(path) or path.name in _TOOLING or (path.suffix == ".py" and holds_private_key(path))


def public_files(root: Path) -> dict[str, Path]:
    """By path under `root`; a plain file has the empty path. Links are followed, as model caches are made of them."""
    if not root.is_dir():
        return {} if is_private(root) else {"": root}
    found = {}
    for folder, folders, names in os.walk(root, followlinks=True):
        here = Path(folder).resolve()
        folders[:] = [
            it for it in folders if not is_private(here / it) and not here.is_relative_to((here / it).resolve())
        ]
        for path in (Path(folder, name) for name in names):
            if path.is_file() and not is_private(path):
                found[path.relative_to(root).as_posix()] = path
    return dict(sorted(found.items()))
