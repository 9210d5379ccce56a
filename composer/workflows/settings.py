"""How a solution or a book is started."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class RunSettings:
    fresh: bool = False
    forget: str = ""  # components, with commas between
    resume: bool = False  # of a book; a solution resumes unasked
    replay: bool = False
    json_logs: bool = False
    debug: bool = False
    dead_letters: Path | None = None  # in place of the folder beside the solution

    @property
    def log_format(self) -> str:
        return "json" if self.json_logs else "text"
