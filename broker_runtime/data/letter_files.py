"""Where a solution's dead letters lie, in a folder that it may share with others."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

FOLDER = "dead-letters"


@dataclass(frozen=True)
class LetterFiles:
    """The first solution of a folder to set packets aside under a component's name keeps that name.

    Any other has dead-letters/ITS FILE/COMPONENT.jsonl. A hidden file beside the letters names their owner.
    """

    folder: Path
    solution: str  # the name of its file

    def of(self, component: str) -> Path:
        usual = self.folder / f"{component}.jsonl"
        apart = sorted(it / usual.name for it in self.folder.glob("*/"))
        if own := [file for file in (usual, *apart) if owner_of(file) == self.solution]:
            return own[0]
        return usual if owner_of(usual) is None else self.folder / self.solution / usual.name

    def claim(self, component: str) -> Path:
        """Comes before the first letter."""
        for _ in range(2):  # a neighbour may be quicker
            file = self.of(component)
            file.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError), claim_on(file).open("xb") as claim:
                claim.write(os.fsencode(self.solution))
        return file


def claim_on(file: Path) -> Path:
    return file.with_name(f".{file.stem}.owner")


def owner_of(file: Path) -> str | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.fsdecode(claim_on(file).read_bytes())
    return None
