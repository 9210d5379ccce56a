"""The run as `compose status` and Prometheus see it."""

import logging
from collections import deque
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from broker_runtime.data.blueprint import CONNECTOR
from broker_runtime.engine.connector.coordinator import Coordinator
from broker_runtime.engine.connector.holdups import Holdups, in_words
from broker_runtime.engine.connector.load import Gauges, TimeLeft, bottleneck
from broker_runtime.engine.connector.records import Load, MemberStatus, Status
from broker_runtime.engine.connector.request_metrics import request_metrics
from broker_runtime.engine.connector.vitals import Vitals
from broker_runtime.engine.wire.control import Beat
from broker_runtime.errors import RunError

RATE_SAMPLES = 4


class Observer:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._beats: dict[str, Beat] = {}  # kept while a member is away
        self._history: deque[Status] = deque(maxlen=RATE_SAMPLES)
        self.gauges, self._holdups, self._time_left = Gauges(), Holdups(), TimeLeft()
        self._measured = coordinator.roster.counts
        self._named: set[str] = set()  # in the log, as holding time back
        self.latest = self.look()
        self.vitals = Vitals(coordinator, lambda: self.latest)

    def note(self) -> None:
        if self._coordinator.phase != "gathering":
            seats = self._coordinator.roster.seats
            self._beats |= {member: seat.beat for member, seat in seats.items() if seat.beat != Beat()}

    def news(self) -> object:
        """Differs whenever somebody waits for the next status."""
        phase, rescaling = self._coordinator.phase, self._coordinator.rescaling
        return phase in ("gathering", "closed") and phase, rescaling.wanted, rescaling.answers, len(rescaling.requests)

    def look(self) -> Status:
        run = self._coordinator
        self.note()
        self._beats = {member: beat for member, beat in self._beats.items() if member in run.roster.component_of}
        self.gauges.note(self._beats)
        if run.phase == "gathering" or run.is_moving or self._measured != run.roster.counts:
            self._measured = run.roster.counts
            self.gauges.begin_anew()
        status = Status(
            name=run.blueprint.name,
            launch=run.launch.id,
            endless=run.endless,
            phase=run.phase if run.phase in ("gathering", "closed") else "running",
            updated=run.world.now(),
            generation=run.ledger.run.generation,
            checkpoints=run.checkpoints,
            checkpoint_at=run.checkpoint_at,
            paused_seconds=run.paused_seconds,
            members={member: self._member(member, name) for member, name in run.roster.component_of.items()},
            set_aside={name: count for name, count in run.ledger.set_aside.items() if count},
            verdict=run.verdict,
            connector_restarts=run.ledger.run.restarts.get(CONNECTOR, 0),
            wanted=dict(run.rescaling.wanted),
            spares=list(run.rescaling.spares),
            requests=list(run.rescaling.requests),
            answers=dict(run.rescaling.answers),
            refusals=dict(run.rescaling.refusals),
        )
        self._diagnose(status)
        self._history.append(status)
        self.latest = status
        return status

    def serve_metrics(self, port: int, host: str) -> None:
        from prometheus_client import CollectorRegistry, start_http_server

        registry = CollectorRegistry()
        registry.register(self)  # type: ignore[arg-type, unused-ignore]
        registry.register(self.vitals)  # type: ignore[arg-type, unused-ignore]
        try:
            start_http_server(port, host, registry)
        except OSError as error:
            raise RunError(f'Cannot serve metrics on port {port}: {error.strerror}. Change "metrics_port".') from None

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily as Count
        from prometheus_client.core import GaugeMetricFamily as Gauge

        status = self.latest
        members = status.members.items()
        by_member: list[tuple[Any, str, str, dict[str, Any]]] = [
            (Count, "received", "Packets received", {name: m.beat.counts.received for name, m in members}),
            (Count, "sent", "Packets sent", {name: m.beat.counts.sent for name, m in members}),
            (Count, "cached", "Packets answered from a cache", {name: m.beat.counts.cached for name, m in members}),
            (Count, "restarts", "Crashes recovered from", {name: m.restarts for name, m in members}),
            (Gauge, "backlog", "Packets that wait to be sent", {name: m.beat.backlog for name, m in members}),
            (Gauge, "busy_seconds", "Time spent on the current packet", {name: m.beat.busy_for for name, m in members}),
            (Gauge, "watermark_seconds", "Event time reached", {name: m.beat.watermark for name, m in members}),
            (Count, "work_seconds", "Time spent busy", {name: m.beat.times.busy for name, m in members}),
            (
                Count,
                "blocked_seconds",
                "Time held up by receivers",
                {name: m.beat.times.blocked for name, m in members},
            ),
            (
                Gauge,
                "packet_seconds",
                "Time for one packet, of late",
                {name: m.load.seconds_each for name, m in members},
            ),
            (Gauge, "up", "Whether the member is present", {name: m.present for name, m in members}),
        ]
        for kind, name, meaning, values in by_member:
            family = kind(f"composer_{name}", meaning, labels=["component", "member"])
            for member, value in values.items():
                if value is not None:
                    family.add_metric([status.members[member].component, member], float(value))
            yield family
        set_aside = Count("composer_set_aside", "Dead letters", labels=["component"])
        for component in dict.fromkeys(member.component for _, member in members):
            set_aside.add_metric([component], status.set_aside.get(component, 0))
        yield set_aside
        wanted = Gauge("composer_replicas_wanted", "Replicas that it has, or is about to have", labels=["component"])
        for component, count in (status.replicas | status.wanted).items():
            wanted.add_metric([component], count)
        yield wanted
        yield from request_metrics(status)
        yield Count("composer_checkpoints", "Checkpoints stored", status.checkpoints)
        yield Count("composer_paused_seconds", "Time that checkpoints held everything still", status.paused_seconds)

    def _diagnose(self, status: Status) -> None:
        run, members = self._coordinator, status.members
        blueprint, now = run.blueprint, run.world.monotonic()
        status.loads = {node.name: self._load(node.name) for node in blueprint.nodes}
        busiest = {node.name: max(members[it].load.busy for it in node.members) for node in blueprint.nodes}
        status.bottleneck = bottleneck(
            {name: load.busy for name, load in status.loads.items()} if run.verdict else busiest
        )
        if status.phase != "running":
            return
        status.holdups = self._holdups.find(blueprint, self._beats, now)
        for member in status.holdups.keys() - self._named:
            self._named.add(member)
            logging.info("%s", in_words(member, status.holdups[member]))
        shares = [it.beat.done for it in members.values() if not blueprint.inputs(it.component)]
        if not (run.endless or None in shares):
            status.done = sum(filter(None, shares)) / len(shares)
            status.seconds_left = self._time_left.at(status.done, now)

    def _load(self, component: str, member: str = "") -> Load:
        node = self._coordinator.blueprint.node(component)
        if self._coordinator.verdict:
            return self.gauges.of_whole_run(node, member)
        return self.gauges.of(node, [member] if member else node.members)

    def _member(self, member: str, component: str) -> MemberStatus:
        run = self._coordinator
        seat, beat = run.roster.seats.get(member), self._beats.get(member, Beat())
        if run.verdict and run.verdict.outcome == "finished":
            beat = replace(beat, backlog=0)  # its last word came while its last frames were leaving
        rate = 0.0
        if self._history and self._history[0].members.keys() != run.roster.component_of.keys():
            self._history.clear()  # the first replica inherits the counts of those that are gone
        if self._history and run.phase != "closed":
            before = self._history[0]
            then, now = before.members[member].beat.counts, beat.counts
            packets = now.received - then.received if run.blueprint.inputs(component) else now.sent - then.sent
            rate = max(0.0, packets / max(run.world.now() - before.updated, 0.1))
        restarts, saved = run.ledger.run.restarts.get(member, 0), run.ledger.checkpoint.saved.get(member, [])
        keyed = manifest.tables if (manifest := run.ledger.checkpoint.keyed.get(member)) else {}
        ready, load = bool(seat and seat.fingerprint), self._load(component, member)
        return MemberStatus(
            component, bool(seat), ready, beat, restarts, saved, rate, keyed, load, seat.address if seat else ""
        )
