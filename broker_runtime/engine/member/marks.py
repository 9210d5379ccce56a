"""How far a member's inputs have come. A mark counts only once the packets that came before it have been passed on."""

from collections import deque
from typing import Literal

from broker_runtime.engine.member.event_time import level
from broker_runtime.engine.member.inputs import Progress

#   first    it takes only the inputs that are marked "first", until they have ended
#   open     it takes all
#   looping  only back edges are open, and the connector says when the loop has run empty
#   ended    it has finished
Intake = Literal["first", "open", "looping", "ended"]


class Marks:
    def __init__(self) -> None:
        self.intake: Intake = "first"
        self.progress = Progress()  # as far as the role has worked
        self._ahead: deque[tuple[int, Progress]] = deque()  # each applies once the role has passed so many packets

    def note(self, accepted: int, progress: Progress) -> None:
        self._ahead.append((accepted, progress))

    @property
    def are_waiting(self) -> bool:
        return bool(self._ahead)

    @property
    def are_closing(self) -> bool:
        """Whether nothing is gained by waiting for more packets."""
        ahead = self._ahead[-1][1] if self._ahead else self.progress
        return ahead.forward_ended or (self.intake == "first" and ahead.first_ended)

    def latest_time(self, given: float) -> float:
        return max(given, level(self._ahead[-1][1].time)) if self._ahead else given

    def is_due(self, passed: int) -> bool:
        return bool(self._ahead) and self._ahead[0][0] <= passed

    def advance(self) -> None:
        """To the next that is due."""
        self.progress = self._ahead.popleft()[1]
        if self.intake == "first" and self.progress.first_ended:
            self.intake = "open"
