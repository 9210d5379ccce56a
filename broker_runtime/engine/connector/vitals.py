"""The metrics for alerts: failure, the last checkpoint, the size of the state, and how far sources are behind."""

import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from broker_runtime.engine.connector.coordinator import Coordinator
from broker_runtime.engine.connector.records import Status

LONGEST_SCRAPE_INTERVAL = 70.0
DATES = (1e8, 1e11)  # a watermark outside these is some other number than seconds since 1970


class Vitals:
    def __init__(self, coordinator: Coordinator, latest: Callable[[], Status]) -> None:
        self._coordinator, self._latest = coordinator, latest
        self._began = time.time()
        self._scrapes: list[float] = []  # the last two
        self._verdict_seen = threading.Event()

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import GaugeMetricFamily as Gauge

        status, now, run = self._latest(), time.time(), self._coordinator
        members, states = status.members.items(), run.ledger.checkpoint.states
        whole = [
            ("failed", "Whether the run has failed, or was refused", status.verdict and status.exit_status in (1, 2)),
            ("running", "Whether all members are at work", status.phase == "running"),
            ("checkpoint_age_seconds", "Since the last checkpoint", now - (status.checkpoint_at or self._began)),
            ("unsaved", "Whether anything has changed since", any(it.beat.changed for _, it in members)),
            ("store_away", "Whether the connector waits for its store", bool(status.outage)),
        ]
        yield from (Gauge(f"composer_{name}", meaning, float(value or 0)) for name, meaning, value in whole)

        sizes = {name: len(states.get(name, b"")) + sum(it.size for it in m.keyed.values()) for name, m in members}
        keys = {name: sum(it.keys for it in m.keyed.values()) for name, m in members if m.keyed}
        sources = {name: m.beat for name, m in members if not run.blueprint.inputs(m.component)}
        waiting = {name: beat.lag for name, beat in sources.items() if beat.lag is not None}
        marks = {name: beat.watermark for name, beat in sources.items() if beat.watermark and not beat.finished}
        behind = {name: now - mark for name, mark in marks.items() if DATES[0] < mark < DATES[1]}
        by_member: list[tuple[str, str, dict[str, Any]]] = [
            ("state_bytes", "Its state in the last checkpoint", sizes),
            ("state_keys", "The keys of its keyed state", keys),
            ("source_lag_records", "Records that wait in its source", waiting),
            ("source_lag_seconds", "How far its watermark is behind the clock", behind),
            ("server_away", "Whether it waits for its server", {name: bool(m.beat.outage) for name, m in members}),
        ]
        for name, meaning, values in by_member:
            family = Gauge(f"composer_{name}", meaning, labels=["component", "member"])
            for member, value in values.items():
                family.add_metric([status.members[member].component, member], float(value))
            yield family
        self._scrapes = [*self._scrapes[-1:], time.monotonic()]
        if status.verdict:
            self._verdict_seen.set()

    def await_last_scrape(self) -> None:
        """Where something scrapes regularly. It would otherwise never see a failure, after which the connector ends."""
        if len(self._scrapes) == 2:
            before, last = self._scrapes
            due = last + min(1.5 * (last - before), LONGEST_SCRAPE_INTERVAL)
            if self._verdict_seen.wait(due - time.monotonic()):
                time.sleep(0.2)  # for the answer to leave
