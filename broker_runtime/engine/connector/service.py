"""Joins the coordinator to gRPC, the disk and the clock. All that it does happens on the main thread."""

import logging
import secrets
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

import grpc
import msgspec
from msgspec.structs import replace

from broker_runtime.api.plugin import Context
from broker_runtime.data.blueprint import CONNECTOR, MOST_REPLICAS, Blueprint
from broker_runtime.engine.connector.autoscaler import Autoscaler
from broker_runtime.engine.connector.coordinator import Coordinator
from broker_runtime.engine.connector.history import Entry, note_in_history
from broker_runtime.engine.connector.numbering import Numbering
from broker_runtime.engine.connector.observer import Observer
from broker_runtime.engine.connector.parts import keep_working_copies
from broker_runtime.engine.connector.peeks import Peeks
from broker_runtime.engine.connector.records import Checkpoint, Run
from broker_runtime.engine.connector.requests import take_requests
from broker_runtime.engine.connector.state import REPLAY, note_place, open_state
from broker_runtime.engine.connector.store import STOP, Store
from broker_runtime.engine.connector.succession import SUCCESSOR
from broker_runtime.engine.connector.world import Launch
from broker_runtime.engine.keyed.manifest import Manifest, Part
from broker_runtime.engine.placement import Placement
from broker_runtime.engine.wire.channels import FETCH, JOIN, start_server, stream_handler
from broker_runtime.engine.wire.control import REPORTS, Block, Hello, Order, Peek, Peeked, Report, Restart
from broker_runtime.engine.wire.envelope import seal, unseal
from broker_runtime.engine.wire.numbers import NUMBER
from broker_runtime.errors import RunError
from broker_runtime.system.machine import Room, room
from broker_runtime.system.process import leave

TICK = 0.1
SHOW_EVERY = 1.0
MOST_QUEUED = 256
STORE_GRACE = 20.0  # seconds for which a stop waits for a store that is away
HALT_WITHIN = 60.0

Orders = SimpleQueue[bytes | None]


class ConnectorServer:
    def __init__(self, blueprint: Blueprint, placement: Placement) -> None:
        self._placement = placement
        self._events: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._streams: dict[str, Orders] = {}
        self._hosts: dict[str, str] = {}
        self._numbering = Numbering()
        self._asked_at = 0.0  # for requests
        self._peeks = Peeks(Path(placement.state))
        self._autoscaler = Autoscaler()
        self._local = Store(Path(placement.state))  # has the status, wherever the state lies
        # On a cluster, a connector that holds the lock is the one that this one replaces.
        self._owns_local, self._owns_state = self._local.backend.lock(wait=placement.evictable), False
        self._context = Context(CONNECTOR, endless=blueprint.endless)
        self._state = open_state(blueprint, placement, self._context)
        self._store = Store(self._state.store.backend, REPLAY if placement.replay else "")
        self._parts, self.letters = self._state.parts, self._state.letters
        self._entry = Entry(run_id="", launch=placement.launch, replay=placement.replay, started=self.now())
        self._halt_follows = False
        forget = tuple(filter(None, map(str.strip, placement.forget.split(","))))
        launch = Launch(placement.launch, placement.replay, placement.patience, forget, placement.follow)
        try:
            self.coordinator = Coordinator(blueprint, launch, *self._stored(blueprint), self)
        except RunError as error:
            self.coordinator = Coordinator(blueprint, launch, Run(), Checkpoint(), self)
            self.coordinator.close("refused", str(error))
        self._observer = Observer(self.coordinator)

    def now(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def new_id(self) -> str:
        return secrets.token_hex(8)

    def send(self, member: str, order: Order, body: bytes = b"") -> None:
        if orders := self._streams.get(member):
            orders.put(seal(order, [body]))
            if isinstance(order, Restart):
                del self._streams[member]

    def rename(self, name: str, member: str) -> None:
        self._streams[member], self._hosts[member] = self._streams.pop(name), self._hosts[name]

    def save(self, record: Run | Checkpoint) -> None:
        self._parts.make_durable()
        self._store.save(record)
        if isinstance(record, Checkpoint):
            self._parts.keep_only(record.keyed.values())
            if not self._placement.replay:
                keep_working_copies(Path(self._placement.state), self.coordinator.roster.component_of)

    def check_parts(self, member: str, manifest: Manifest) -> None:
        self._parts.check(member, manifest)

    def run(self) -> None:
        coordinator = self.coordinator
        members = MOST_REPLICAS * len(coordinator.roster.counts)  # threads are made as they are needed
        handlers = [stream_handler(JOIN, self._attend), stream_handler(FETCH, self._fetch)]
        handlers.append(stream_handler(NUMBER, self._numbering.serve))
        _server = start_server(self._placement, handlers, threads=4 * members + 8)
        for stop_signal in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop_signal, self._on_signal)
        if port := coordinator.blueprint.metrics_port:
            self._events.put(
                partial(self._observer.serve_metrics, port, "127.0.0.1" if self._placement.root else "0.0.0.0")
            )
        if coordinator.blueprint.state_is_remote:
            threading.Thread(target=self._show_outages, daemon=True).start()
        self._is_asked_to_stop()  # of an earlier connector
        shown_at, shown_news = 0.0, None
        while not coordinator.over:
            self._step()
            self._numbering.close_gaps(self.monotonic())
            self._take_requests()
            self._pass_on_peeks()
            if (news := self._observer.news()) != shown_news or self.monotonic() > shown_at + SHOW_EVERY:
                shown_at, shown_news = self.monotonic(), news
                self._show()
                self._follow_load()
                if self._is_asked_to_stop():
                    self._halt_follows = True
                    self._stop()
        self._conclude()
        if self._observer.latest.exit_status in (1, 2):
            self._observer.vitals.await_last_scrape()
        if self._halt_follows:  # or a cluster would start it again, and the run would go on
            time.sleep(HALT_WITHIN)

    def _stored(self, blueprint: Blueprint) -> tuple[Run, Checkpoint]:
        state, placement = self._state, self._placement
        self._owns_state = self._owns_local and (not state.place or state.store.backend.lock(wait=placement.evictable))
        if not self._owns_state:
            raise RunError("This solution is already running. Wait for it, or end it with `compose stop`.")
        note_place(state, self._local, matters=not placement.fresh and bool(blueprint.endless or blueprint.incremental))
        if self._placement.fresh:
            with suppress(RunError):
                if self._store.load(Run).launch == self._placement.launch != "":
                    return self._store.load(Run), self._store.load(Checkpoint)
            return Run(), Checkpoint()
        return self._store.load(Run), self._store.load(Checkpoint)

    def _step(self) -> None:
        try:
            with suppress(Empty):
                self._events.get(timeout=TICK)()
            phase = None
            while phase != self.coordinator.phase:
                phase = self.coordinator.phase
                self.coordinator.advance()
        except (RunError, OSError) as error:
            with suppress(RunError, OSError):
                self.coordinator.close("failed", str(error))

    def _take_requests(self) -> None:
        if self.monotonic() > self._asked_at + TICK and self.coordinator.may_rescale:
            self._asked_at = self.monotonic()
            for request in take_requests(Path(self._placement.state), self._placement.launch):
                self.coordinator.rescaling.request(request.replicas, request.id)

    def _pass_on_peeks(self) -> None:
        for wish in self._peeks.due():
            for member, component in self.coordinator.roster.component_of.items():
                if component == wish.component:
                    self.send(member, Peek(wish.port))

    def _follow_load(self) -> None:
        blueprint, rescaling = self.coordinator.blueprint, self.coordinator.rescaling
        is_elastic = any(node.scaling for node in blueprint.nodes) and not self._placement.replay
        if is_elastic and self.coordinator.may_rescale and not rescaling.wanted:
            steady_for, loads = self._observer.gauges.steady_for(blueprint), self._observer.latest.loads
            left = Room() if self._placement.evictable else room()  # a cluster has other machines
            if counts := self._autoscaler.decide(
                self.monotonic(), steady_for, blueprint, loads, left, rescaling.refusals
            ):
                rescaling.propose(counts)

    def _show(self) -> None:
        status = self._observer.look()
        if status.verdict and self._halt_follows and self._owns_state:  # it may follow as soon as the verdict shows
            with suppress(OSError, RunError):
                self._note_in_history()
                self._state.store.show(status)
                self._store.backend.flush()
        with suppress(OSError, RunError):  # a full disk is reported by whatever has to be stored
            if self._owns_local:
                self._local.show(status)
            if self._owns_state and self._state.place:
                self._state.store.show(status)
            if status.phase == "running" and not self._entry.run_id:
                self._note_in_history()

    def _show_outages(self) -> None:
        """The main thread stands still while it waits for the store."""
        while True:
            time.sleep(SHOW_EVERY)
            outage, status = self._context.health.outage, self._observer.latest
            if outage and not status.verdict and self.now() > status.updated + 1.5 * SHOW_EVERY:
                self._observer.latest = replace(status, updated=self.now(), outage=outage.cause)
                with suppress(OSError):
                    self._local.show(self._observer.latest)

    def _note_in_history(self) -> None:
        self._entry.run_id = self.coordinator.ledger.run.run_id
        note_in_history(self._store, self._entry, self._observer.latest)

    def _is_asked_to_stop(self) -> bool:
        with suppress(OSError):
            Path(self._placement.state, STOP).unlink()
            return True
        return False

    def _stop(self) -> None:
        self._events.put(self.coordinator.stop)
        if self.coordinator.blueprint.state_is_remote:
            threading.Timer(STORE_GRACE, self._context.stopping.set).start()

    def _conclude(self) -> None:
        run, verdict = self.coordinator.ledger.run, self.coordinator.verdict
        assert verdict
        self._show()
        if run.verdict is verdict and not verdict.delivered and not self._placement.launch:
            with suppress(RunError):
                self.save(replace(run, verdict=replace(verdict, delivered=True)))
        if self._owns_state:
            with suppress(OSError, RunError):
                self._note_in_history()
                self._store.backend.flush()
        # Off a cluster, a launch id means that `compose` is there to say it.
        if self._placement.evictable or not (self._placement.launch and self._owns_local):
            set_aside = "".join(
                f" {name} set aside {count}." for name, count in self._observer.latest.set_aside.items()
            )
            level = logging.ERROR if verdict.message else logging.INFO
            logging.log(level, "The run %s.%s %s", _SAID[verdict.outcome], set_aside, verdict.message)

    def _on_signal(self, *_: object) -> None:
        if self._placement.evictable:
            leave(128 + signal.SIGTERM)
        self._stop()

    def _attend(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        orders: Orders = SimpleQueue()
        threading.Thread(target=self._listen, args=(requests, orders), daemon=True).start()
        return iter(orders.get, None)

    def _fetch(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        """On a thread of gRPC's. The part is one of the last checkpoint, which stands until the member has read it."""
        try:
            yield from self._parts.read(*msgspec.msgpack.decode(next(requests), type=tuple[str, Part, int]))
        except RunError as error:
            context.abort(grpc.StatusCode.DATA_LOSS, str(error))

    def _listen(self, requests: Iterator[bytes], orders: Orders) -> None:
        member = ""
        try:
            for message in requests:
                report, body = unseal(message, REPORTS)
                member = report.member if isinstance(report, Hello) else member
                self._events.put(partial(self._hear, member, orders, report, body))
                while self._events.qsize() > MOST_QUEUED:
                    time.sleep(0.002)
        except grpc.RpcError:
            pass
        finally:
            self._events.put(partial(self._part, member, orders))

    def _hear(self, member: str, orders: Orders, report: Report, body: memoryview) -> None:
        member = self._name_of(member, orders)
        if isinstance(report, Hello):
            if self._placement.follow and report.layout != self.coordinator.roster.layout:
                return orders.put(None)  # in a roll-out, it or this connector is about to be replaced
            if not (member := self.coordinator.succession.name_for(report)):
                return orders.put(None)
            if earlier := self._streams.get(member):
                if self._hosts[member] != report.host:
                    # A cluster starts a replacement while the other still runs. They must not oust each other in turn.
                    return orders.put(None)
                self._part(member, earlier)
            self._streams[member], self._hosts[member] = orders, report.host
            self.coordinator.joined(report, member)
        elif isinstance(report, Peeked):
            self._peeks.note(member.partition(".")[0], report)
        elif self._streams.get(member) is orders and isinstance(report, Block):
            self._parts.append(report.part, body)
        elif self._streams.get(member) is orders:
            self.coordinator.heard(member, report, body)

    def _name_of(self, member: str, orders: Orders) -> str:
        return member + SUCCESSOR if self._streams.get(member + SUCCESSOR) is orders else member

    def _part(self, member: str, orders: Orders) -> None:
        orders.put(None)
        member = self._name_of(member, orders)
        if self._streams.get(member) is not orders:
            self.coordinator.succession.leaving.discard(member)
        else:
            self._observer.note()
            del self._streams[member]
            self.coordinator.left(member)


_SAID = {"finished": "finished", "stopped": "was stopped", "failed": "failed", "refused": "did not start"}
