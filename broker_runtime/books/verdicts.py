"""Whether a solution succeeded: by its connector's verdict, and by Punch's exit conditions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from broker_runtime.api.plugin import NO_ANSWER_YET
from broker_runtime.books.programme import Application, Criteria
from broker_runtime.engine.connector.records import Status
from broker_runtime.engine.connector.store import STATUS
from broker_runtime.system.files import read_record

_Tally = tuple[int, int, int]  # packets that the sources sent, that were set aside, and that were received


@dataclass(frozen=True)
class Outcome:
    state: Literal["succeeded", "failed", "stopped"]
    detail: str = ""


class Watch:
    """One run of a solution. Make it before the run starts: the status that is there by then never counts."""

    def __init__(self, application: Application, state: Path, fresh: bool) -> None:
        self._application, self._file = application, state / STATUS
        earlier = read_record(self._file, Status)
        self._stale = earlier.launch if earlier else None
        # An endless run goes on counting where it was.
        ended = earlier and earlier.verdict and earlier.verdict.outcome == "finished"
        self._before = _tally(earlier) if earlier and earlier.endless and not (fresh or ended) else (0, 0, 0)
        self._latest: _Tally | None = None
        self._active_at = self._seen_at = self._outage_at = 0.0

    def status(self) -> Status | None:
        status = read_record(self._file, Status)
        return status if status and status.launch != self._stale else None

    def reason_to_end(self) -> Outcome | None:
        """A finite run publishes nothing unless it ends, so success never cuts it short."""
        status = self.status()
        if not status or status.phase != "running":
            self._latest = None
            return None
        self._seen_at = status.updated
        if (tally := _tally(status)) != self._latest or any(it.beat.busy_for for it in status.members.values()):
            self._latest, self._active_at = tally, status.updated
        idle = self._seen_at - self._active_at
        if why := self._met(self._application.failure, status, idle):
            return Outcome("failed", f"met its failure condition: {why}")
        return self._success(status) if status.endless and self._application.success else None

    def _success(self, status: Status) -> Outcome | None:
        """A run that is meant to end does not outlast a server, and is not inactive while it waits for one."""
        outages = {name: member.beat.outage for name, member in status.members.items() if member.beat.outage}
        for name, outage in outages.items():
            if outage.overdue:
                return Outcome("failed", f'{name}: {outage.cause}. Check the server, or set "retry_for".')
            if outage != NO_ANSWER_YET:  # a slow answer that brings nothing is no sign of life
                self._outage_at = status.updated
        idle = 0 if outages else self._seen_at - max(self._active_at, self._outage_at)
        why = self._met(self._application.success, status, idle)
        return Outcome("succeeded", why) if why else None

    def outcome(self, reason: Outcome | None) -> Outcome | None:
        """Once the run is over. `reason` is why it was told to stop. None if it left no verdict."""
        application, status = self._application, self.status()
        if not status or not status.verdict:
            return reason if reason and reason.state != "succeeded" else None
        verdict = status.verdict
        if verdict.outcome in ("failed", "refused"):
            return Outcome("failed", verdict.message)
        if verdict.outcome == "stopped" and not (reason and reason.state == "succeeded"):
            return reason or Outcome("stopped")
        if why := self._met(application.failure, status, idle=0):
            return Outcome("failed", f"met its failure condition: {why}")
        if application.success and not reason and not self._met(application.success, status, idle=float("inf")):
            return Outcome("failed", "ended without meeting its success condition")
        if not (aside := self._since_start(status)[1]):
            return Outcome("succeeded", reason.detail if reason and reason.state == "succeeded" else "")
        letters = f"set aside {aside:,} packet{'s' * (aside != 1)} in {application.dead_letters}/"
        if application.allow_dead_letters:
            return Outcome("succeeded", letters)
        return Outcome("failed", f'{letters}; with "allow_dead_letters" that would count as success')

    def _met(self, criteria: Criteria | None, status: Status, idle: float) -> str:
        acks, fails, _ = self._since_start(status)
        if criteria and criteria.acks is not None and acks >= criteria.acks:
            return f"{acks:,} acks"
        if criteria and criteria.fails is not None and fails >= criteria.fails:
            return f"{fails:,} fails"
        if criteria and criteria.inactive is not None and idle > criteria.inactive:
            return f"inactive for more than {criteria.inactive:g} s"
        return ""

    def _since_start(self, status: Status) -> _Tally:
        sent, aside, received = (now - before for now, before in zip(_tally(status), self._before, strict=True))
        return max(0, sent), max(0, aside), received


def _tally(status: Status) -> _Tally:
    counts = [member.beat.counts for member in status.members.values()]
    sent = sum(it.sent for it in counts if not it.received)
    return sent, sum(status.set_aside.values()), sum(it.received for it in counts)
