"""Checkpoints, recovery and the verdict, as a state machine with no I/O of its own.

    gathering -> running -> draining -> snapshotting -> publishing -> running ... -> closed

Any broken stream leads back to gathering, and from there to a new generation.
"""

import logging
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from broker_runtime.blueprint import CONNECTOR, Blueprint
from broker_runtime.connector.records import Checkpoint, Outcome, Run, Verdict
from broker_runtime.connector.resumption import resumes, sharing_of
from broker_runtime.connector.roster import Roster, Seat
from broker_runtime.connector.world import World
from broker_runtime.errors import RunError
from broker_runtime.graph import feeders_of_loop
from broker_runtime.wire import control
from broker_runtime.wire.control import Order, Report, Snapshot

Phase = Literal["gathering", "running", "draining", "snapshotting", "publishing", "closed"]

INTERVAL = 1.0
PAUSE_SHARE = 0.04
MOST_CRASHES = 5  # of one member, with no checkpoint between them
STOP_PATIENCE = 25.0
LINGER = 10.0
VERDICT_LIFE = 60.0


@dataclass(frozen=True)
class Launch:
    id: str = ""
    replay: bool = False
    patience: float = 120.0


class Coordinator:
    def __init__(self, blueprint: Blueprint, launch: Launch, run: Run, checkpoint: Checkpoint, world: World) -> None:
        self.blueprint, self.launch, self.world = blueprint, launch, world
        self.run = run
        self.checkpoint = checkpoint if checkpoint.run_id == run.run_id else Checkpoint(run.run_id)
        self.endless = blueprint.endless and not launch.replay
        self.roster = Roster(blueprint)
        self.phase: Phase = "gathering"
        self.verdict: Verdict | None = None
        self.set_aside: Counter[str] = Counter(self.checkpoint.set_aside)
        self.checkpoints, self.paused_seconds = 0, 0.0
        self.checkpoint_at: float | None = None
        self._layout = control.layout_of(blueprint)
        self._started = False
        self._forgiven: Counter[str] = Counter()  # what an endless run had set aside before this start
        self._number = 0
        self._stop: Verdict | None = None
        self._stop_announced = False
        self._dismissed: set[str] = set()
        self._since = self._due = self._frozen_at = world.now()
        self._absent_since = world.now() + 4 * launch.patience
        if run.launch != launch.id or not run.verdict:
            return
        if launch.id or not (run.verdict.delivered or world.now() > run.verdict.at + VERDICT_LIFE):
            self.phase, self.verdict = "closed", run.verdict  # the connector died on its way out

    @property
    def over(self) -> bool:
        """The verdict is out, and the members are gone."""
        waited = self.world.now() > self._since + LINGER
        return (
            self.phase == "closed"
            and not self.roster.seats
            and (waited or self._dismissed >= {*self.roster.component_of})
        )

    def joined(self, hello: control.Hello) -> None:
        if hello.member in self.roster.seats:
            self.left(hello.member)
        self.roster.seats[hello.member] = Seat(hello.address)
        self.world.send(hello.member, control.Welcome())
        if self.phase == "closed":
            self._dismiss(hello.member)
        elif hello.layout != self._layout:
            self.close("refused", f"{hello.member} runs another blueprint. Stop the solution, and start it again.")

    def left(self, member: str) -> None:
        if self.roster.seats.pop(member, None) and self.phase != "closed":
            self._recover(member)

    def heard(self, member: str, report: Report, body: memoryview) -> None:
        if (seat := self.roster.seats.get(member)) is None:
            return
        match report:
            case control.Failed(cause, intact):
                self._fail(f"{member}: {cause}", intact)
            case _ if self.phase == "closed":
                return
            case control.Ready(fingerprint):
                seat.fingerprint = fingerprint
            case control.StopAsked():
                self.stop()
            case _ if self.phase == "gathering":
                return  # from a source that has outlived the last generation
            case control.Beat():
                seat.beat = report
            case control.Quiet():
                seat.quiet = report
            case control.Snapshot():
                seat.snapshot, seat.state = report, bytes(body)
            case control.Published(checkpoint):
                seat.published = checkpoint
            case control.SetAside():
                self._set_aside(self.roster.component_of[member], report, body)
            case control.Broken(sender):
                self._recover(sender)

    def stop(self, verdict: Verdict | None = None) -> None:
        self._stop = self._stop or replace(verdict or Verdict("stopped"), at=self.world.now())

    def advance(self) -> None:
        """Take the next step, if it is due. Called after every event, and as time passes."""
        now = self.world.now()
        if self.phase == "closed":
            return
        if self._stop and now > self._stop.at + STOP_PATIENCE * (4 if self.endless else 1):
            logging.warning("The last checkpoint takes too long; the next start goes on from the one before.")
            self.close(self._stop.outcome, self._stop.message)
        elif self.phase == "gathering":
            self._gather(now)
        elif self.phase == "running":
            self._consider_checkpoint(now)
        elif self.phase == "draining" and self.roster.drained(self._number):
            self.phase, self._frozen_at = "snapshotting", now
            self._tell_all(control.TakeSnapshot(self._number))
        elif self.phase == "snapshotting" and (snapshots := self.roster.snapshots(self._number)):
            self._complete(snapshots)
        elif self.phase == "publishing" and all(
            s.published == self.checkpoint.number for s in self.roster.seats.values()
        ):
            self._after_checkpoint()

    def close(self, outcome: Outcome, message: str = "") -> None:
        self.phase, self._since = "closed", self.world.now()
        self.verdict = Verdict(outcome, message, self._since, delivered=outcome == "stopped")
        try:
            if self._started:
                published = self.checkpoint.number if outcome == "stopped" and self._stop_announced else 0
                resumable = self.run.resumable and outcome != "finished"
                self._store(
                    replace(self.run, verdict=self.verdict, resumable=resumable, crashes={}, published=published)
                )
        finally:
            for member in self.roster.seats:
                self._dismiss(member)

    def _gather(self, now: float) -> None:
        if self.roster.all_ready():
            self._start()
        elif self._stop and not (self._started and self.endless):
            self.close(self._stop.outcome, self._stop.message)
        elif self.roster.absent and now > self._absent_since + self.launch.patience:
            self.close("failed", f"{', '.join(self.roster.absent)} stays away. Its own log should say why.")

    def _start(self) -> None:
        try:
            self._choose_run()
        except RunError as error:
            return self.close("refused", str(error))
        self._started = True
        if self.run.crashes.get(CONNECTOR, 0) >= MOST_CRASHES:
            return self._give_up(CONNECTOR)
        self._store(replace(self.run, generation=self.run.generation + 1, launch=self.launch.id, verdict=None))
        publish = self.checkpoint.publish and self.run.published != self.checkpoint.number
        self.set_aside = Counter(self.checkpoint.set_aside)
        self.world.letters.recover(self.run.run_id, self.checkpoint.letters)
        if publish:
            self.world.letters.publish(self.checkpoint.letters)
        addresses = {member: seat.address for member, seat in self.roster.seats.items()}
        start = control.Start(self.run.run_id, self.run.generation, self.checkpoint.number, publish, addresses)
        for node in self.blueprint.nodes:
            letters = [] if self.checkpoint.number else self.world.letters.to_replay(node.name)
            for replica, member in enumerate(node.members):
                own = replace(start, letters=letters[replica :: node.replicas], notes=self.checkpoint.notes)
                self.world.send(member, own, self.checkpoint.states.get(member, b""))
        # Numbers are never used twice, not even for a checkpoint that did not become durable.
        self._number, self._stop_announced = self.run.generation << 32, False
        self.phase, self._due = "publishing" if publish else "running", self.world.now() + INTERVAL

    def _choose_run(self) -> None:
        members = {member: seat.fingerprint for member, seat in self.roster.seats.items()}
        code = [node.code_digest for node in self.blueprint.nodes]
        wiring = [[node.mapping, node.on_error, node.event_time, node.gives] for node in self.blueprint.nodes]
        fingerprint = control.digest([self._layout, members, code, wiring, self.world.letters.fingerprint])
        if not resumes(self.run, self.checkpoint, self.blueprint, self.endless, fingerprint, self.launch.id):
            self.run = Run(self.world.new_id(), fingerprint=fingerprint, endless=self.endless)
            self.checkpoint = Checkpoint(self.run.run_id)
        elif not self._started:
            logging.info(
                "Going on with the stored run, from %s.",
                "its last checkpoint" if self.checkpoint.number else "its start",
            )
            if self.run.launch != self.launch.id:
                self.run = replace(self.run, crashes={})
            elif self.run.verdict is None:
                self._count_crash(CONNECTOR)
            self._forgiven = Counter(self.checkpoint.set_aside if self.endless else {})

    def _consider_checkpoint(self, now: float) -> None:
        beats, seats = self.roster.beats, self.roster.seats.values()
        possible = all(beat.can_checkpoint for beat in beats)
        saveable = not any(seat.unsaveable and not seat.beat.finished for seat in seats)
        if self._stop and not (possible and saveable):
            if not self.endless or now > self._stop.at + INTERVAL:
                self.close(self._stop.outcome, self._stop.message)
            return
        pressing = self._stop or all(beat.finished for beat in beats) or any(beat.urgent for beat in beats)
        due = now >= self._due and saveable and any(beat.changed for beat in beats)
        if possible and (pressing or due or self._loops_to_close()):
            self._number += 1
            self.phase, self._since, self._stop_announced = "draining", now, self._stop is not None
            self._tell_all(control.Pause(self._number, self._stop_announced))

    def _complete(self, snapshots: dict[str, Snapshot]) -> None:
        for member, snapshot in snapshots.items():
            if snapshot.unsaveable and self.endless:
                mend = "Keep it in a form that can be pickled, or list it in TRANSIENT if `setup` makes it anew."
                return self.close("failed", f"{member}: {snapshot.unsaveable}. {mend}")
            if snapshot.unsaveable:
                self.roster.seats[member].unsaveable = True
                logging.info("%s: %s, so a crash would start the run over.", member, snapshot.unsaveable)
        saved = not any(snapshot.declined or snapshot.unsaveable for snapshot in snapshots.values())
        if saved:
            self._store_checkpoint(snapshots)
        publish = saved and self.checkpoint.publish
        self._tell_all(control.Commit(self._number, publish, self.checkpoint.notes) if saved else control.Abandon())
        for member in self._loops_to_close():
            self.roster.seats[member].beat.awaits_loop = False
            self.world.send(member, control.CloseLoop())
        # Draining is work that had to be done anyway; only from then on does everything stand still.
        now = self.world.now()
        self.paused_seconds += now - self._frozen_at
        self._due = max(self._since + INTERVAL, now + (now - self._frozen_at) / PAUSE_SHARE)
        if publish:
            self.phase = "publishing"
            self.world.letters.publish(self.checkpoint.letters)
        else:
            self._after_checkpoint()

    def _store_checkpoint(self, snapshots: dict[str, Snapshot]) -> None:
        final = all(snapshot.finished for snapshot in snapshots.values())
        checkpoint = Checkpoint(
            run_id=self.run.run_id,
            number=self._number,
            publish=final or self.endless,
            final=final,
            states={member: seat.state for member, seat in self.roster.seats.items()},
            saved={member: snapshot.saved for member, snapshot in snapshots.items()},
            sharing=sharing_of(self.blueprint),
            set_aside=dict(self.set_aside),
            letters=self.world.letters.stage(),
            notes=[snapshot.note for snapshot in snapshots.values() if snapshot.note],
        )
        self.world.save(checkpoint)
        progressed = checkpoint.states != self.checkpoint.states
        self.checkpoint, self.checkpoints, self.checkpoint_at = checkpoint, self.checkpoints + 1, self.world.now()
        for member, seat in self.roster.seats.items():
            seat.beat = replace(seat.beat, counts=snapshots[member].counts, urgent=False)
        if progressed and self.run.crashes:
            self._store(replace(self.run, crashes={}))

    def _after_checkpoint(self) -> None:
        if self._stop and (self._stop_announced or self.checkpoint.final) and self._stop.outcome == "failed":
            self.run = replace(self.run, resumable=not self.checkpoint.final)
            self.close("failed", self._stop.message)
        elif self.checkpoint.final:
            self.close("finished")
        elif self._stop_announced:
            self.close("stopped")
        else:
            self.phase = "running"

    def _loops_to_close(self) -> list[str]:
        """Once such a loop has drained, nothing more can come round it."""
        return [
            member
            for member, seat in self.roster.seats.items()
            if seat.beat.awaits_loop
            and all(map(self.roster.has_finished, feeders_of_loop(self.blueprint, self.roster.component_of[member])))
        ]

    def _set_aside(self, component: str, report: control.SetAside, body: memoryview) -> None:
        self.world.letters.write(component, body)
        self.set_aside[component] += report.count
        limit = self.blueprint.node(component).on_error.limit
        if limit is not None and self.set_aside[component] - self._forgiven[component] > limit:
            cause = f"more than its limit of {limit} packets were set aside, the last with {report.cause}"
            self._fail(f"{component}: {cause}", intact=True)

    def _fail(self, message: str, intact: bool) -> None:
        if self.verdict and self.verdict.outcome in ("failed", "refused"):
            return
        if intact and self.endless and self.phase not in ("gathering", "closed"):
            return self.stop(Verdict("failed", message))
        if intact and not self.endless and not self.launch.replay and self.phase in ("running", "draining"):
            # The user needs to see these letters, and the run would only fail again if it were resumed.
            self._store(replace(self.run, resumable=False))
            self.world.letters.publish(self.world.letters.stage())
        self.close("failed", message)

    def _recover(self, culprit: str) -> None:
        self._count_crash(culprit)
        if self.run.crashes[culprit] >= MOST_CRASHES:
            return self._give_up(culprit)
        if self.phase != "gathering":
            logging.warning("%s is gone; going back to the last checkpoint.", culprit)
            self._tell_all(control.Restart())
            self.roster.seats.clear()
            self.phase = "gathering"
        self._absent_since = self.world.now()

    def _count_crash(self, member: str) -> None:
        crashes, restarts = Counter(self.run.crashes), Counter(self.run.restarts)
        self.run = replace(self.run, crashes=crashes + Counter([member]), restarts=restarts + Counter([member]))

    def _give_up(self, member: str) -> None:
        cause = "A packet may be killing its process, or it runs out of memory."
        self.close("failed", f"{member} died {MOST_CRASHES} times without the run making progress. {cause}")

    def _dismiss(self, member: str) -> None:
        self._dismissed.add(member)
        self.world.send(member, control.Dismiss())

    def _tell_all(self, order: Order) -> None:
        for member in self.roster.seats:
            self.world.send(member, order)

    def _store(self, run: Run) -> None:
        self.world.save(run)
        self.run = run
