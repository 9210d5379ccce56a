"""Whose the dead letters in a folder are, where only this machine can tell."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import msgspec

from broker_runtime.data.letter_files import FOLDER, LetterFiles, claim_on, owner_of


class _Counts(msgspec.Struct):
    set_aside: dict[str, int]


def settle_claims(root: Path) -> None:
    """A solution whose file is gone gives up its names. Unowned letters go to the only one that has set any aside."""
    folder = root / FOLDER
    for claim in folder.glob(claim_on(Path("*.jsonl")).name):
        if not (root / os.fsdecode(claim.read_bytes())).exists():
            claim.unlink()
    unowned = {file.stem for file in folder.glob("*.jsonl") if owner_of(file) is None}
    for component, (solution, *others) in _writers(root).items() if unowned else ():
        if component in unowned and not others:
            LetterFiles(folder, solution).claim(component)


def _writers(root: Path) -> dict[str, list[str]]:
    found = defaultdict(list)
    for status in root.glob(".composer/*/state/status.json"):
        solution = status.parent.parent.name
        with suppress(OSError, msgspec.DecodeError):
            for component, count in msgspec.json.decode(status.read_bytes(), type=_Counts).set_aside.items():
                if count and (root / solution).exists():
                    found[component].append(solution)
    return found
