"""The errors that a command shows without a traceback, each with its exit status."""

from collections.abc import Iterable
from dataclasses import dataclass


class ComposerError(Exception):
    """The work failed. The message names the cause and the mend."""

    exit_status = 1


class UsageError(ComposerError):
    """The command or the files hold a mistake, and nothing was started."""

    exit_status = 2


@dataclass(frozen=True)
class Mistake:
    file: str
    line: int
    place: str  # such as "components.grade.options" or "days -> grade"
    message: str
    component: str = ""

    def __str__(self) -> str:
        place = f" {self.place}:" if self.place else ""
        return f"{self.file}:{self.line}:{place} " + self.message.replace("\n", "\n  ")


class InvalidSolution(UsageError):
    def __init__(self, mistakes: Iterable[Mistake]) -> None:
        self.mistakes = sorted(dict.fromkeys(mistakes), key=lambda mistake: (mistake.file, mistake.line))
        super().__init__("\n".join(map(str, self.mistakes)))
