"""A stop that was asked for, and the packets of live sources that it would give up."""

from collections import Counter

from broker_runtime.engine.connector.records import Outcome, Verdict
from broker_runtime.engine.wire.control import Snapshot


class Stopping:
    def __init__(self) -> None:
        self.asked: Verdict | None = None  # its `at` is by the monotonic clock
        self.is_announced = False  # to the members of this generation
        self._is_saved = False  # the last checkpoint was taken for it
        self._unsaved: dict[str, int] = {}  # by live source, the packets that no checkpoint holds
        self._given_up: Counter[str] = Counter()

    def note_beat(self, member: str, unsaved: int) -> None:
        if not self._is_saved:
            self._unsaved[member] = unsaved

    def note_checkpoint(self, snapshots: dict[str, Snapshot]) -> None:
        self._unsaved = {member: snapshot.left_out for member, snapshot in snapshots.items()}
        self._is_saved = self.is_announced

    def note_crash(self) -> None:
        """A source that has been told to stop keeps nothing for the next generation."""
        if self.is_announced:
            self._given_up += Counter(self._unsaved)
            self._unsaved = {}

    def verdict(self, busy: list[str], trouble: str = "") -> tuple[Outcome, str]:
        """`busy` are the members that are still in a call."""
        assert self.asked
        loss = self._loss(busy)
        message = "\n".join(filter(None, [self.asked.message, trouble, loss]))
        return "failed" if trouble or loss else self.asked.outcome, message

    def _loss(self, busy: list[str]) -> str:
        given_up = self._given_up + Counter(self._unsaved)
        if not given_up:
            return ""
        counts = ", ".join(f"{count} from {member}" for member, count in given_up.items())
        if self._is_saved and not self._given_up:
            cause = "They were sent after the inlet's last adapter.checkpoint(), or in a poll that did not return."
        else:
            cause = f"{', '.join(busy)} is still in a call." if busy else "No last checkpoint could be taken."
        return (
            f"The stop gave up {given_up.total()} packets ({counts}). {cause} "
            "The next start goes on from before them, so they are lost unless their source can send them again."
        )
