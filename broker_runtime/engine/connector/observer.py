"""The run as `compose status` and Prometheus see it."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from broker_runtime.data.blueprint import CONNECTOR
from broker_runtime.engine.connector.coordinator import Coordinator
from broker_runtime.engine.connector.records import MemberStatus, Status
from broker_runtime.engine.wire.control import Beat
from broker_runtime.errors import RunError

RATE_SAMPLES = 4


class Observer:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._beats: dict[str, Beat] = {}  # kept while a member is away
        self._history: deque[Status] = deque(maxlen=RATE_SAMPLES)
        self.latest = self.look()

    def note(self) -> None:
        if self._coordinator.phase != "gathering":
            seats = self._coordinator.roster.seats
            self._beats |= {member: seat.beat for member, seat in seats.items() if seat.beat != Beat()}

    def look(self) -> Status:
        run = self._coordinator
        self.note()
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
        )
        self._history.append(status)
        self.latest = status
        return status

    def serve_metrics(self, port: int, host: str) -> None:
        from prometheus_client import CollectorRegistry, start_http_server

        registry = CollectorRegistry()
        registry.register(self)  # type: ignore[arg-type, unused-ignore]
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
        yield Count("composer_checkpoints", "Checkpoints stored", status.checkpoints)
        yield Count("composer_paused_seconds", "Time that checkpoints held everything still", status.paused_seconds)

    def _member(self, member: str, component: str) -> MemberStatus:
        run = self._coordinator
        seat, beat = run.roster.seats.get(member), self._beats.get(member, Beat())
        if run.verdict and run.verdict.outcome == "finished":
            beat = replace(beat, backlog=0)  # its last word came while its last frames were leaving
        rate = 0.0
        if self._history and run.phase != "closed":
            before = self._history[0]
            then, now = before.members[member].beat.counts, beat.counts
            packets = now.received - then.received if run.blueprint.inputs(component) else now.sent - then.sent
            rate = max(0.0, packets / max(run.world.now() - before.updated, 0.1))
        restarts, saved = run.ledger.run.restarts.get(member, 0), run.ledger.checkpoint.saved.get(member, [])
        keyed = manifest.tables if (manifest := run.ledger.checkpoint.keyed.get(member)) else {}
        return MemberStatus(component, bool(seat), bool(seat and seat.fingerprint), beat, restarts, saved, rate, keyed)
