"""A brick as a member's role: its step, joined to the run."""

import logging
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from broker_runtime.data.graph import key_fields, time_fields
from broker_runtime.engine.keyed.manifest import refuse_without_place
from broker_runtime.engine.member.archive import ConnectorArchive
from broker_runtime.engine.member.keying import latest_time
from broker_runtime.engine.member.role import Assignment, Consumer, Outlets, Role
from broker_runtime.engine.member.tracking import shared_blindly_by, tracking_of
from broker_runtime.engine.state.secrets import Secrets
from broker_runtime.engine.step.blame import Blame
from broker_runtime.engine.step.brick_state import CannotUndo
from broker_runtime.engine.step.failure import failing_the_run
from broker_runtime.engine.step.output import Output
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.step.step import SavedBrick
from broker_runtime.engine.step.work import Outcome, dump_outcome
from broker_runtime.engine.wire.control import Beat, Blamed, Start, Unfinished
from broker_runtime.engine.wire.pace import MOST_PACKETS, Pace
from broker_runtime.system.process import start_over, wind_down

if TYPE_CHECKING:
    from broker_runtime.engine.cache.results import Results
    from broker_runtime.engine.keyed.keyspace import Keyspace

GUARDED_STATE = "COMPOSER_GUARDED_STATE"  # with the component's name after it; outlives `start_over`
SWEEP_EVERY = 0.1  # seconds, where keys expire by the clock


class HostedBrick(Role):
    """What inlets and bricks with inputs have in common."""

    KEEPS_STATE = True
    GUARDS_ALL = False  # whether a call is undone with no return to a checkpoint

    def __init__(
        self, assignment: Assignment, outlets: Outlets, output: Output | None = None, blame: Blame | None = None
    ) -> None:
        super().__init__(assignment, outlets)
        guarded = None if self.GUARDS_ALL else os.environ.get(f"{GUARDED_STATE}_{self.node.name}", "").split()
        tracking = self._tracking = tracking_of(assignment, guarded) if self.KEEPS_STATE else None
        self._cache = _cache_of(assignment) if self.node.cache else None
        self.step = assignment.step(
            output or outlets.output, tracking=tracking, cache=self._cache, blame=blame, now=outlets.now
        )
        self.host = self.step.brick.host
        self._secrets = Secrets(tracking.secrets if tracking else ())

    @property
    def cache_hits(self) -> int:
        return self._cache.hits if self._cache else 0

    def fingerprint(self) -> str:
        settings = self.assignment.placement.settings_of(self.node)
        paths = [Path(settings[mount.setting]) for mount in self.node.mounts if not mount.writable]
        files = [file for path in paths for file in (path, *sorted(path.rglob("*"))) if file.is_file()]
        return repr([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files])

    def restore(self, saved: bytes, start: Start) -> None:
        if saved:
            self.step.restore(msgspec.msgpack.decode(saved, type=SavedBrick))

    def snapshot(self, finished: bool) -> bytes:
        self.saved_names, saved = self.step.snapshot(finished)
        self.remade = self.step.brick.state.remade if self.step.brick.state else ""
        return msgspec.msgpack.encode(saved)

    def note(self) -> bytes:
        return self.host.note() if self.host else b""

    def checkpointed(self, notes: list[bytes]) -> None:
        if self.host:
            self.host.checkpointed(notes)

    def finish(self) -> None:
        if not self.assignment.placement.replay:
            self.step.finish()
        self.step.release()

    def terminate(self) -> None:
        self.step.terminate()

    def close(self) -> None:
        self.step.close()
        if not self.assignment.group:
            with failing_the_run("teardown"):
                wind_down()


class Processor(HostedBrick, Consumer):
    """A brick with inputs."""

    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        node, scratch = assignment.node, assignment.placement.scratch
        self._blame = Blame(Path(scratch), assignment.member, node.timeout, node.on_error.retries) if scratch else None
        if self._blame and assignment.group:
            self._blame.join(assignment.group.company, is_held_up=lambda: outlets.outbox.blocked)
        super().__init__(assignment, outlets, blame=self._blame)
        self._reporter, self._scheduler = outlets.reporter, self.step.scheduler
        self.pace = self._pace(shares_batches=outlets.output.takes_tables or self.step.shape.aligned)
        self.lag = getattr(self.step.instance.object, "watermark_lag", 0.0) if self.step.brick.is_set_up else 0.0
        self._keyed: Keyspace | None = None
        self._time_fields: dict[str, set[str]] = {}  # by port, where keys expire by event time
        self._now, self._sweep_at = outlets.now, math.inf
        self._is_finished = False
        self.any_thread = node.any_thread and self._scheduler.may_run_straight

    @property
    def may_stay(self) -> bool:
        """With a grouping, a key's unfinished packets must go to the replica that gets its next ones."""
        node = self.node
        return not (self._keyed or node.rate or node.knows_replica or key_fields(self.assignment.blueprint, node.name))

    @property
    def is_careful(self) -> bool:
        return bool(self._blame and self._blame.careful)

    def rescale(self, replicas: Mapping[str, int]) -> None:
        super().rescale(replicas)
        if self._tracking:
            self._tracking.shared_blindly_by = shared_blindly_by(self.assignment)

    def inherit(self, saved: bytes) -> None:
        unsent = msgspec.msgpack.decode(saved, type=SavedBrick).unsent if saved else []
        self.step.restore(SavedBrick(unsent=self.step.unsent() + unsent)) if unsent else None

    def restore(self, saved: bytes, start: Start) -> None:
        if self._blame and self._blame.judge(start.run_id, start.deaths):
            self._reporter.report(Blamed())
        super().restore(saved, start)
        self._open_keyed_state(start)

    def snapshot(self, finished: bool) -> bytes:
        saved, self._is_finished = super().snapshot(finished), finished
        if self._keyed:
            self._keyed.check()
            self.manifest = None if finished else self._keyed.snapshot()
        return saved

    def close(self) -> None:
        super().close()
        if self._keyed and self._is_finished:
            self._keyed.discard()

    def consume(self, parcel: Parcel) -> None:
        if self._keyed and self._time_fields:
            self._keyed.note_event_time(latest_time(parcel, self._time_fields.get(parcel.port, set())))
        self._scheduler.intake.accept(parcel)

    def work_at_once(self, parcel: Parcel) -> None:
        self._scheduler.run_straight(parcel)
        if self._scheduler.backlog.unfinished:
            self.advance(closing=False)

    @property
    def accepted(self) -> int:
        return self._scheduler.backlog.accepted

    @property
    def passed(self) -> int:
        return self._scheduler.backlog.passed

    @property
    def unfinished(self) -> int:
        return self._scheduler.backlog.unfinished

    @property
    def has_room(self) -> bool:
        return self._scheduler.has_room

    @property
    def occupancy(self) -> float:
        return min(1.0, self._scheduler.under_way / self.node.in_flight) if self.has_room else 1.0

    def advance(self, closing: bool) -> None:
        try:
            self.step.advance(closing)
        except CannotUndo as error:
            logging.info("A batch raised in a brick that keeps state; going back to the last checkpoint to undo it.")
            start_over(**{f"{GUARDED_STATE}_{self.node.name}": " ".join(error.names)})
        self._sweep()

    def wait_time(self, closing: bool) -> float:
        return min(self._scheduler.wait_time(closing), math.inf if self._sweep_at == math.inf else SWEEP_EVERY)

    def hand_in(self) -> Iterator[Unfinished]:
        own = self.node.name, self.assignment.placement.replica
        for each in self._scheduler.backlog.in_order():
            if isinstance(each, Outcome):
                yield Unfinished(*own, "", dump_outcome(each), each.packets, is_outcome=True)
            else:
                packets = each.packets
                yield Unfinished(*own, packets.port, bytes(packets.body), packets.count, packets.columnar)

    def commit(self, publish: bool) -> None:
        self.step.look_for_state()
        if self._blame:
            self._blame.checkpointed()
        if self._keyed:
            self._keyed.commit()

    def progress(self) -> int:
        return self._scheduler.progress()

    def describe(self, beat: Beat) -> None:
        if self._scheduler.batcher:
            beat.histograms = {"batch_size": self._scheduler.batch_sizes.copy()}

    def release(self) -> bool:
        return self._sweep() | self.step.release()

    def tick(self) -> None:
        self.step.run_hook("on_tick")

    def watermark(self, time: Any) -> None:
        self.step.run_hook("on_watermark", time)

    def expire(self, watermark: float) -> None:
        self.step.expire(watermark)

    def _open_keyed_state(self, start: Start) -> None:
        if start.keyed:
            self.step.brick.set_up()
        keyed = self._keyed = self.step.brick.state.keyed if self.step.brick.state else None
        if keyed is None:
            return refuse_without_place(start.keyed, [])
        blueprint, archive = self.assignment.blueprint, ConnectorArchive(self.assignment, self._reporter, self._secrets)
        keyed.open(archive, self.assignment.member, start.keyed, start.keys_moved)
        if keyed.expires and not keyed.by_event_time:
            self._sweep_at = self._now()
        for way in blueprint.inputs(self.node.name) if keyed.expires and keyed.by_event_time else ():
            self._time_fields.setdefault(way.target_port, set()).update(time_fields(blueprint, way.source))

    def _sweep(self) -> bool:
        if self._now() < self._sweep_at:
            return False
        self._sweep_at = self._now() + SWEEP_EVERY
        return self.step.expire()

    def _pace(self, shares_batches: bool) -> Pace:
        node, batcher = self.node, self._scheduler.batcher
        if batcher and node.batch_size:
            ahead = self._scheduler.batches_requests and node.most_replicas == 1
            most = 0 if self.output.notices else MOST_PACKETS  # a request should wait at no replica while one is free
            return Pace.prefetching(node.batch_size * (node.in_flight + ahead), most)
        if batcher and shares_batches:
            return Pace(seconds=0.5, least=256, most=batcher.size)
        if node.in_flight > 1:
            return Pace.prefetching(node.in_flight, MOST_PACKETS)
        # A request that waits at a replica would wait for a slow one there, while another replica is free.
        shares_requests = self.output.notices and node.most_replicas > 1
        return Pace(seconds=0.001, most_frames=1) if shares_requests else Pace()


def _cache_of(assignment: Assignment) -> "Results":
    from broker_runtime.engine.cache.results import Results

    placement, node = assignment.placement, assignment.node
    borrowed = [str(placement.place_of(mount)) for _, mount in assignment.blueprint.borrowed_by(node)]
    return Results(Path(placement.cache), node, placement.settings_of(node), borrowed)
