"""Shows and prunes Composer's cache. All of it can be made again."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from composer.folders import cache_folder

_DAY = 24 * 60 * 60
# A cache that is pointed at a folder with other contents must not cost the user those.
_KINDS = ("environments", "images/blobs", "images/drafts", "images/notes", "probes", "protos", "wrappers")


def sizes() -> dict[str, int]:
    """Bytes by kind."""
    found: dict[str, int] = {}
    for kind, entry in _entries():
        found[kind] = found.get(kind, 0) + _size(entry)
    return found


def prune(days: float) -> int:
    """Remove what has not been used for so long, and return the bytes freed."""
    oldest, freed = time.time() - days * _DAY, 0
    for _, entry in _entries():
        with suppress(FileNotFoundError):
            if entry.lstat().st_mtime <= oldest:
                freed += _size(entry)
                shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
    return freed


def _entries() -> Iterator[tuple[str, Path]]:
    for kind in _KINDS:
        yield from ((kind.partition("/")[0], entry) for entry in sorted(cache_folder().glob(f"{kind}/*")))


def _size(entry: Path) -> int:
    inner = (Path(folder, name) for folder, _, names in os.walk(entry) for name in names)
    return sum(path.lstat().st_size for path in (entry, *inner))
