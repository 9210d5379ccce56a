"""Takes files into a cluster's volume, and notes which: `list FOLDER`, or `take FOLDER` with a tar stream.

The stream begins with the new note. Only files that an earlier note names are removed, as others may be results.
"""

import json
import os
import shutil
import sys
import tarfile
from pathlib import Path
from typing import IO

NOTE = ".composer-delivered.json"


def delivered(folder: Path) -> dict[str, str]:
    """Digests by path, of the files that are still there."""
    noted = json.loads((folder / NOTE).read_text())["files"] if (folder / NOTE).exists() else {}
    return {path: digest for path, digest in noted.items() if (folder / path).is_file()}


def take(folder: Path, stream: IO[bytes]) -> None:
    os.umask(0o002)  # the next pod may have another uid, and has the same group
    before = delivered(folder)
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        entries = ((entry, archive.extractfile(entry)) for entry in archive)
        wanted = json.load(next(entries)[1] or stream)
        # Until the end, what is about to change is noted with no digest, so that a broken delivery is done again.
        _note(
            folder,
            {path: digest * (before.get(path) == digest) for path, digest in wanted.items()}
            | dict.fromkeys(before.keys() - wanted.keys(), ""),
        )
        for path in before.keys() - wanted.keys():
            (folder / path).unlink()
        arrived = set()
        for entry, content in entries:
            assert content
            _put(folder / entry.name, content, entry.mode)
            arrived.add(entry.name)
    if missing := [path for path, digest in wanted.items() if before.get(path) != digest and path not in arrived]:
        sys.exit(f"{missing[0]} did not arrive.")
    _note(folder, wanted)


def _put(file: Path, content: IO[bytes], mode: int) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.is_dir():  # Kubernetes makes a folder in place of a missing file
        file.rmdir()
    with (draft := file.with_name(f".{file.name}.arriving")).open("wb") as out:
        shutil.copyfileobj(content, out, 1 << 20)
    draft.chmod(0o775 if mode & 0o100 else 0o664)
    draft.replace(file)


def _note(folder: Path, files: dict[str, str]) -> None:
    (draft := folder / f"{NOTE}.draft").write_text(json.dumps({"format_version": 1, "files": files}))
    draft.replace(folder / NOTE)


if __name__ == "__main__":
    if sys.argv[1] == "list":
        json.dump(delivered(Path(sys.argv[2])), sys.stdout)
    else:
        take(Path(sys.argv[2]), sys.stdin.buffer)
