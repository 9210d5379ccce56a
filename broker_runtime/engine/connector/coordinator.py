"""Checkpoints, recovery and the verdict, as a state machine with no I/O of its own.

    gathering -> running -> draining -> snapshotting -> publishing -> running ... -> closed

Any broken stream leads back to gathering, and from there to a new generation. A change of replicas or of
versions leads from a checkpoint through moving, and goes back to nothing.
"""

import logging
from typing import Literal

from msgspec.structs import replace

from broker_runtime.data.blueprint import CONNECTOR, Blueprint
from broker_runtime.engine.connector.carrying import state_left_behind
from broker_runtime.engine.connector.exemption import Exemption
from broker_runtime.engine.connector.ledger import Ledger
from broker_runtime.engine.connector.pacing import INTERVAL, Pacing
from broker_runtime.engine.connector.records import Checkpoint, Outcome, Run, Verdict
from broker_runtime.engine.connector.rescaling import FOLLOWED_AFTER, GIVEN_UP_AFTER, Rescaling
from broker_runtime.engine.connector.roster import Roster, Seat
from broker_runtime.engine.connector.starts import Move, Starts, after_move, from_checkpoint
from broker_runtime.engine.connector.stopping import Stopping
from broker_runtime.engine.connector.succession import SUCCESSOR, Succession
from broker_runtime.engine.connector.unfinished import HandingIn
from broker_runtime.engine.connector.world import Launch, World
from broker_runtime.engine.wire import control
from broker_runtime.engine.wire.control import Order, Report, Snapshot
from broker_runtime.errors import RunError

Phase = Literal["gathering", "running", "draining", "snapshotting", "publishing", "moving", "closed"]

MOST_CRASHES = 5  # of one member, with no checkpoint between them
STOP_PATIENCE = 25.0
LINGER = 10.0
UNSAVEABLE_MEND = "Keep it in a form that can be pickled, or list it in TRANSIENT if `setup` makes it anew."


class Coordinator:
    def __init__(self, blueprint: Blueprint, launch: Launch, run: Run, checkpoint: Checkpoint, world: World) -> None:
        self.launch, self.world = launch, world
        self.ledger = Ledger(blueprint, launch, run, checkpoint, world)
        self.endless = self.ledger.endless
        self.roster = Roster(blueprint)
        self.roster.rescale(self.ledger.blueprint)
        self.rescaling = Rescaling(self.roster, self.ledger, launch, world)
        self.succession = Succession(self.roster, world)
        self._exemption = Exemption(blueprint, self.ledger.checkpoint, self.endless)
        self._move: Move | None = None  # from the snapshots before it, until all have been started
        self._moves = 0  # in this generation
        self._pauses_to_move = False
        self.verdict = self.ledger.standing_verdict()
        self.phase: Phase = "closed" if self.verdict else "gathering"
        self.checkpoints, self.paused_seconds = 0, 0.0
        self.checkpoint_at: float | None = None
        self._number = 0  # of the checkpoint that is being taken
        self._handing_in = HandingIn(blueprint)
        self._stopping = Stopping()
        self._awaited = set(self.roster.component_of)  # one that dies before its farewell comes back, and must be told
        self._since = self._frozen_at = world.monotonic()
        self._pacing = Pacing(self.roster, self._since)
        self._absent_since = world.monotonic() + 4 * launch.patience
        self._joined_at = self._since

    @property
    def blueprint(self) -> Blueprint:
        return self.roster.blueprint

    @property
    def is_moving(self) -> bool:
        return self._move is not None

    @property
    def may_rescale(self) -> bool:
        return self.phase not in ("gathering", "closed") and not (self._move or self._stop)

    @property
    def over(self) -> bool:
        """The verdict is out, and the members are gone."""
        all_told = not self._awaited or self.world.monotonic() > self._since + LINGER
        return self.phase == "closed" and not self.roster.seats and all_told

    @property
    def _stop(self) -> Verdict | None:
        return self._stopping.asked

    def joined(self, hello: control.Hello, name: str = "") -> None:
        if self.succession.joined(name or hello.member, hello):
            return self.succession.dismiss_all() if self.phase == "closed" else None
        self.left(hello.member)
        self._joined_at = self.world.monotonic()
        if self.phase != "closed" and hello.layout == self.roster.layout and not self.rescaling.admit(hello):
            return
        self.roster.seats[hello.member] = Seat(hello.address)
        if self.phase == "closed":
            self.world.send(hello.member, control.Dismiss())  # first, so that it does not set up
        self.world.send(hello.member, control.Welcome(self.roster.counts))
        if self.phase != "closed" and hello.layout != self.roster.layout:
            self.close("refused", f"{hello.member} runs another blueprint. Stop the solution, and start it again.")

    def left(self, member: str) -> None:
        self.rescaling.left(member)
        self.succession.left(member)
        if self.roster.seats.pop(member, None) and self.phase != "closed":
            self._recover(member)

    def heard(self, member: str, report: Report, body: memoryview) -> None:
        if member.endswith(SUCCESSOR) and not isinstance(report, control.StopAsked):
            return self.succession.heard(member, report)
        if (seat := self.roster.seats.get(member)) is None:
            return self.stop() if isinstance(report, control.StopAsked) else self.rescaling.heard(member, report)
        if isinstance(report, control.Beat):
            self._stopping.note_beat(member, report.unsaved)
        match report:
            case control.Failed(cause, intact):
                self._fail(f"{member}: {cause}", intact)
            case control.Farewell():
                self._awaited.discard(member)
            case _ if self.phase == "closed":
                return
            case control.Ready():
                seat.note(report, body)
            case control.Leaving():
                self.rescaling.note_leaving(member)
            case control.StopAsked():
                self.stop()
            case _ if self.phase == "gathering":
                return  # from a source that has outlived the last generation
            case control.SetAside():
                self._set_aside(self.roster.component_of[member], report, body)
            case control.Blamed():
                self.ledger.forgive_crashes(member)
            case control.HoldBack():
                for other in set(self.blueprint.node(self.roster.component_of[member]).members) - {member}:
                    self.world.send(other, report)
            case control.Overflowing(checkpoint):
                if self.phase == "draining" and checkpoint == self._number:
                    self._handing_in.give_up()
                    self._repause(hand_in=False)
            case control.Broken(sender, move):
                if move == self._moves:
                    self._recover(sender)
            case _:
                seat.note(report, body)

    def stop(self, verdict: Verdict | None = None) -> None:
        self._stopping.asked = self._stop or replace(verdict or Verdict("stopped"), at=self.world.monotonic())

    def advance(self) -> None:
        """Take the next step, if it is due. Called after every event, and as time passes."""
        now = self.world.monotonic()
        if self.phase == "closed":
            return
        if self.may_rescale:
            self.rescaling.advance(now)
        if self._stop and now > self._stop.at + STOP_PATIENCE * (4 if self.endless else 1):
            logging.warning("The last checkpoint takes too long; the next start goes on from the one before.")
            self._close_stopped()
        elif self._stop and (stuck := self.roster.stuck_sink()):
            self._close_stopped(f"{stuck}. The next start goes on from the last checkpoint.")
        elif self.phase in ("gathering", "moving"):
            self._gather(now)
        elif self.phase == "running":
            self._consider_checkpoint(now)
        elif self.phase == "draining" and self.roster.drained(self._number):
            self.phase, self._frozen_at = "snapshotting", now
            self._tell_all(control.TakeSnapshot(self._number, sorted(+self.ledger.set_aside)))
        elif self.phase == "draining" and self._handing_in.is_due(now):
            self._repause(hand_in=True)
        elif self.phase == "snapshotting" and (snapshots := self.roster.snapshots(self._number)):
            self._complete(snapshots)
        elif self.phase == "publishing" and self.roster.published(self.ledger.checkpoint.number):
            self.ledger.note_published()
            self._after_checkpoint()

    def close(self, outcome: Outcome, message: str = "") -> None:
        self.phase, self._since = "closed", self.world.monotonic()
        self.verdict = Verdict(outcome, message, self.world.now(), delivered=outcome == "stopped")
        self.roster.seats |= {member: spare.seat for member, spare in self.rescaling.spares.items()}
        try:
            self.ledger.store_verdict(self.verdict)
        finally:
            self._tell_all(control.Dismiss())
            self.succession.dismiss_all()

    def _gather(self, now: float) -> None:
        if self.phase == "gathering":
            self.succession.fill_vacancies()
        if self._move and self.succession.needs_new_generation(self._move):
            if self.succession.have_left:
                self._gather_again()
        elif self.roster.all_ready():
            self._start() if self.phase == "gathering" else self._end_move()
        elif self._stop and not (self.ledger.started and self.endless):
            self._close_stopped()
        elif self.roster.absent and now > self._joined_at + self._wait_for_absent():
            self._joined_at = now
            self._gather_again() if self._move else self.rescaling.shed_absent()
        elif self.roster.absent and now > self._absent_since + self.launch.patience:
            self.close("failed", f"{', '.join(self.roster.absent)} stays away. Its own log should say why.")

    def _wait_for_absent(self) -> float:
        """A cluster that scales down ends any pod, and one that replaces a pod may take a minute."""
        follows = self.launch.follow and self.ledger.checkpoint.number and not self._move
        return FOLLOWED_AFTER if follows else GIVEN_UP_AFTER

    def _start(self) -> None:
        ledger, letters = self.ledger, self.world.letters
        try:
            ledger.choose_run(self.roster.seats)
        except RunError as error:
            return self.close("refused", str(error))
        if ledger.run.crashes.get(CONNECTOR, 0) >= MOST_CRASHES:
            return self._give_up(CONNECTOR)
        ledger.begin_generation()
        run, checkpoint = ledger.run, ledger.checkpoint
        letters.recover(run.run_id, checkpoint.letters, self.endless and not ledger.unpublished)
        if ledger.unpublished:
            letters.publish(checkpoint.letters)
        self._start_all(from_checkpoint(self.roster, ledger, letters))
        # Numbers are never used twice, not even for a checkpoint that did not become durable.
        self._number, self._stopping.is_announced = run.generation << 32, False
        self._moves = 0
        self._run("publishing" if ledger.unpublished else "running")

    def _begin_move(self, move: Move) -> None:
        self._moves += 1
        self.phase, self._absent_since = "moving", self.world.monotonic()
        self._joined_at = self._absent_since
        if move.changed:
            self.rescaling.move(move.snapshots)
        elif self.succession.is_ready:
            move.replaced.update(self.succession.replace())

    def _end_move(self) -> None:
        assert self._move
        self._start_all(after_move(self._move, self._moves, self.roster, self.ledger))
        self._run("running")

    def _start_all(self, starts: Starts) -> None:
        self._exemption = Exemption(self.blueprint, self.ledger.checkpoint, self.endless)
        for member, start, state in starts:
            start.exempt = sorted(self._exemption.components)
            self.world.send(member, start, state)

    def _run(self, phase: Phase) -> None:
        self.phase, self._move, self._awaited = phase, None, set(self.roster.component_of)
        self._pacing.start(self.world.monotonic())
        self.rescaling.note_started()

    def _consider_checkpoint(self, now: float) -> None:
        beats = self.roster.beats
        possible, saveable = all(beat.can_checkpoint for beat in beats), self.roster.saveable
        if self._stop and not (possible and saveable):
            if not self.endless or now > self._stop.at + INTERVAL:
                self._close_stopped()
            return
        pressing = self._stop or all(beat.finished for beat in beats) or any(beat.urgent for beat in beats)
        due = self._pacing.is_due(now) and saveable and any(beat.changed for beat in beats)
        wants_move = self.rescaling.is_ready or (self.succession.is_ready and possible)
        self._pauses_to_move = self.may_rescale and wants_move and self.roster.can_stand_still()
        if self._pauses_to_move or (possible and (pressing or due or self.roster.loops_to_close())):
            self._number += 1
            self.phase, self._since, self._stopping.is_announced = "draining", now, self._stop is not None
            hand_in = self._handing_in.pause(now)
            self._tell_all(control.Pause(self._number, self._stopping.is_announced, hand_in, self._pauses_to_move))

    def _repause(self, hand_in: bool) -> None:
        self._number += 1
        self._tell_all(control.Repause(self._number, hand_in))

    def _complete(self, snapshots: dict[str, Snapshot]) -> None:
        has_state = any(snapshot.saved for snapshot in snapshots.values())
        is_lost = self.ledger.run.incremental and not self.endless
        for member, snapshot in snapshots.items():
            component = self.roster.component_of[member]
            if is_lost and snapshot.saved and (cause := state_left_behind(self.blueprint, component, snapshot.saved)):
                return self._fail(cause, intact=True)
            snapshot.unsaveable = snapshot.unsaveable or (snapshot.remade if has_state else "")
            if snapshot.unsaveable and self.endless:
                return self.close("failed", f"{member}: {snapshot.unsaveable}. {UNSAVEABLE_MEND}")
            if snapshot.unsaveable:
                logging.info(
                    "%s: %s, so a crash would start the run over. %s", member, snapshot.unsaveable, UNSAVEABLE_MEND
                )
        whole = not any(snapshot.declined or snapshot.unsaveable for snapshot in snapshots.values())
        if whole:
            self.ledger.store_checkpoint(self._number, snapshots, self.roster.seats)
            self.checkpoints, self.checkpoint_at = self.checkpoints + 1, self.world.now()
            self._stopping.note_checkpoint(snapshots)
        publish = whole and self.ledger.checkpoint.publish
        stateful = sorted({self.roster.component_of[member] for member, it in snapshots.items() if it.saved})
        hold = self._plan_move(snapshots, durable=whole)
        commit = control.Commit(self._number, publish, self.ledger.checkpoint.notes, stateful, hold)
        self._tell_all(commit if whole else control.Abandon(hold))
        for member in self.roster.loops_to_close():
            self.roster.seats[member].beat.awaits_loop = False
            self.world.send(member, control.CloseLoop())
        self._schedule_next(snapshots)
        if publish:
            self.phase = "publishing"
            self.world.letters.publish(self.ledger.checkpoint.letters)
        else:
            self._after_checkpoint()

    def _plan_move(self, snapshots: dict[str, Snapshot], durable: bool) -> bool:
        is_ending = self._stop or self.roster.loops_to_close() or all(it.finished for it in snapshots.values())
        if self._pauses_to_move and not is_ending:
            rescales = self.rescaling.may_move(snapshots, durable)
            if rescales or (durable and self.succession.is_ready):
                states = {member: seat.state for member, seat in self.roster.seats.items()}
                self._move = Move(snapshots, states, set(self.rescaling.wanted) if rescales else set())
        return self._move is not None

    def _schedule_next(self, snapshots: dict[str, Snapshot]) -> None:
        """Draining is work that had to be done anyway; only from then on does everything stand still."""
        now = self.world.monotonic()
        self.paused_seconds += now - self._frozen_at
        rest = self._handing_in.rest(self._frozen_at, snapshots)
        self._pacing.note_checkpoint(self._since, now, now - self._frozen_at, rest)

    def _after_checkpoint(self) -> None:
        final = self.ledger.checkpoint.final
        if self._move:
            self._begin_move(self._move)
        elif final and self.ledger.overtaken and not self._stop:
            self.ledger.abandon()
            self._gather_again()
        elif final and not (self._stop and self._stop.outcome == "failed"):
            self.close("finished")
        elif self._stop and (final or self._stopping.is_announced):
            self._close_stopped()
        else:
            self.phase = "running"

    def _close_stopped(self, trouble: str = "") -> None:
        busy = [member for member, seat in self.roster.seats.items() if seat.beat.busy_for]
        self.close(*self._stopping.verdict(busy, trouble))

    def _set_aside(self, component: str, report: control.SetAside, body: memoryview) -> None:
        self.world.letters.write(component, body)
        self.ledger.set_aside[component] += report.count
        if collator := self.blueprint.node(component).paired_by:
            cause = f"set a packet aside, after which {collator} would pair the wrong ones, as it goes by order"
            mend = f'Mend that, or give {collator} a "key": a field that partners share.'
            return self._fail(f"{component}: {cause}. {mend} The cause was {report.cause}", intact=False)
        limit = self.blueprint.node(component).on_error.limit
        if limit is not None and self.ledger.set_aside[component] - self.ledger.forgiven[component] > limit:
            cause = f"more than its limit of {limit} packets were set aside, the last with {report.cause}"
            self._fail(f"{component}: {cause}", intact=True)

    def _fail(self, message: str, intact: bool) -> None:
        if self.verdict and self.verdict.outcome in ("failed", "refused"):
            return
        if intact and self.endless and self.phase not in ("gathering", "closed"):
            return self.stop(Verdict("failed", message))
        is_under_way = self.phase in ("running", "draining", "snapshotting")
        if intact and is_under_way and not self.endless and not self.launch.replay:
            # The user needs to see these letters, and the run would only fail again if it were resumed.
            self.ledger.abandon()
            if not self.blueprint.incremental:  # its letters add up, and the next run sets the same packets aside
                self.world.letters.publish(self.world.letters.stage())
        earlier = self._stop.message if self._stop else ""
        self.close("failed", message if earlier in ("", message) else f"{earlier}\n{message}")

    def _recover(self, culprit: str) -> None:
        # A group's members leave one by one, and only a run that was under way has let them all go at the first.
        counts = self.phase != "gathering" or self.blueprint.housemates(culprit)[0] == culprit
        if counts and self.ledger.count_crash(culprit) >= MOST_CRASHES:
            return self._give_up(culprit)
        if self.phase != "gathering":
            logging.warning("%s is gone; going back to the last checkpoint.", culprit)
            self._stopping.note_crash()
            self._gather_again()
        self._absent_since = self.world.monotonic()

    def _gather_again(self) -> None:
        self._tell_all(control.Restart())
        self.roster.seats.clear()
        self.succession.note_gathering()
        self.phase, self._absent_since = "gathering", self.world.monotonic()
        self._move, self._joined_at = None, self._absent_since

    def _give_up(self, member: str) -> None:
        cause = "A packet may be killing its process, or it runs out of memory."
        self.close("failed", f"{member} died {MOST_CRASHES} times without the run making progress. {cause}")

    def _tell_all(self, order: Order) -> None:
        for member in self._exemption.receivers(order, self.roster.seats):
            self.world.send(member, order)
