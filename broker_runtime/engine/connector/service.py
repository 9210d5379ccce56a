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

from broker_runtime.data.blueprint import Blueprint
from broker_runtime.data.letter_files import LetterFiles
from broker_runtime.engine.connector.coordinator import Coordinator
from broker_runtime.engine.connector.letter_box import FileLetterBox
from broker_runtime.engine.connector.observer import Observer
from broker_runtime.engine.connector.parts import PartFiles
from broker_runtime.engine.connector.records import Checkpoint, Run
from broker_runtime.engine.connector.store import Store
from broker_runtime.engine.connector.world import Launch
from broker_runtime.engine.keyed.manifest import Manifest, Part
from broker_runtime.engine.placement import Placement
from broker_runtime.engine.wire.channels import FETCH, JOIN, start_server, stream_handler
from broker_runtime.engine.wire.control import REPORTS, Block, Hello, Order, Report, Restart
from broker_runtime.engine.wire.envelope import seal, unseal
from broker_runtime.errors import RunError
from broker_runtime.system.process import leave

TICK = 0.1
SHOW_EVERY = 1.0
MOST_QUEUED = 256

Orders = SimpleQueue[bytes | None]


class ConnectorServer:
    def __init__(self, blueprint: Blueprint, placement: Placement) -> None:
        self._placement = placement
        self._events: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._streams: dict[str, Orders] = {}
        self._hosts: dict[str, str] = {}
        self._state = Store(Path(placement.state))
        # A replay must leave an endless run's state as it is.
        self._store = Store(self._state.folder / "replay") if placement.replay else self._state
        self._parts = PartFiles(self._store.folder)
        # On a cluster, a connector that holds the lock is the one that this one replaces.
        self._owns_state = self._state.lock(wait=placement.evictable)
        self.letters = FileLetterBox(
            LetterFiles(Path(placement.dead_letters), placement.solution), blueprint, placement.replay
        )
        forget = tuple(filter(None, map(str.strip, placement.forget.split(","))))
        launch = Launch(placement.launch, placement.replay, placement.patience, forget)
        try:
            self.coordinator = Coordinator(blueprint, launch, *self._stored(), self)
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

    def save(self, record: Run | Checkpoint) -> None:
        self._parts.make_durable()
        self._store.save(record)
        if isinstance(record, Checkpoint):
            self._parts.keep_only(record.keyed.values())
            self._parts.keep_working_copies(self.coordinator.roster.component_of)

    def check_parts(self, member: str, manifest: Manifest) -> None:
        self._parts.check(member, manifest)

    def run(self) -> None:
        coordinator = self.coordinator
        members = len(coordinator.roster.component_of)
        handlers = [stream_handler(JOIN, self._attend), stream_handler(FETCH, self._fetch)]
        _server = start_server(self._placement, handlers, threads=4 * members + 8)
        for stop_signal in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop_signal, self._on_signal)
        if port := coordinator.blueprint.metrics_port:
            self._events.put(
                partial(self._observer.serve_metrics, port, "127.0.0.1" if self._placement.root else "0.0.0.0")
            )
        shown_at, shown_phase = 0.0, ""
        while not coordinator.over:
            self._step()
            phase = coordinator.phase if coordinator.phase in ("gathering", "closed") else "running"
            if phase != shown_phase or self.monotonic() > shown_at + SHOW_EVERY:
                shown_at, shown_phase = self.monotonic(), phase
                self._show()
        self._conclude()

    def _stored(self) -> tuple[Run, Checkpoint]:
        if not self._owns_state:
            raise RunError("This solution is already running. Wait for it, or end it with `compose stop`.")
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

    def _show(self) -> None:
        status = self._observer.look()
        if self._owns_state:
            with suppress(OSError):  # a full disk is reported by whatever has to be stored
                self._state.show(status)

    def _conclude(self) -> None:
        run, verdict = self.coordinator.ledger.run, self.coordinator.verdict
        assert verdict
        self._show()
        if run.verdict is verdict and not verdict.delivered and not self._placement.launch:
            with suppress(RunError):
                self.save(replace(run, verdict=replace(verdict, delivered=True)))
        # Off a cluster, a launch id means that `compose` is there to say it.
        if self._placement.evictable or not (self._placement.launch and self._owns_state):
            set_aside = "".join(
                f" {name} set aside {count}." for name, count in self._observer.latest.set_aside.items()
            )
            level = logging.ERROR if verdict.message else logging.INFO
            logging.log(level, "The run %s.%s %s", _SAID[verdict.outcome], set_aside, verdict.message)

    def _on_signal(self, *_: object) -> None:
        if self._placement.evictable:
            leave(128 + signal.SIGTERM)
        self._events.put(self.coordinator.stop)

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
        if isinstance(report, Hello):
            if earlier := self._streams.get(member):
                if self._hosts[member] != report.host:
                    # A cluster starts a replacement while the other still runs. They must not oust each other in turn.
                    return orders.put(None)
                self._part(member, earlier)
            self._streams[member], self._hosts[member] = orders, report.host
            self.coordinator.joined(report)
        elif self._streams.get(member) is orders and isinstance(report, Block):
            self._parts.append(report.part, body)
        elif self._streams.get(member) is orders:
            self.coordinator.heard(member, report, body)

    def _part(self, member: str, orders: Orders) -> None:
        orders.put(None)
        if self._streams.get(member) is orders:
            self._observer.note()
            del self._streams[member]
            self.coordinator.left(member)


_SAID = {"finished": "finished", "stopped": "was stopped", "failed": "failed", "refused": "did not start"}
