"""The mistakes and notices that reading and checking gather."""

from dataclasses import dataclass, field
from pathlib import Path

from composer.errors import Mistake
from composer.spec.document import Location


@dataclass
class Report:
    mistakes: list[Mistake] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    awaited: tuple[Path, ...] = ()  # the solution's
    local: bool = False  # the solution's
    file: Path = Path()  # the solution's

    def refuse(self, at: Location, message: str) -> None:
        self.mistakes.append(at.mistake(message))

    def notice(self, at: Location, message: str) -> None:
        self.notices.append(str(at.mistake(message)))
