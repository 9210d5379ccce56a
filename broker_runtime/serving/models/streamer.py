"""An rpc that takes a stream. A finite run is one call; an endless one makes a call for each frame of packets."""

import logging
import threading
import time
from collections.abc import Callable
from queue import Empty, Full, Queue
from typing import Any

import grpc

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.api.plugin import Rejected
from broker_runtime.data.codec.packets import Reader
from broker_runtime.data.dead_letters import Undeliverable
from broker_runtime.engine.member.role import Assignment, Consumer, Outlets
from broker_runtime.engine.state.errors import Unsaveable
from broker_runtime.engine.step.emitter import Emitter
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.wire.pace import Pace
from broker_runtime.errors import RunError
from broker_runtime.serving.models.model import CallFailed
from broker_runtime.serving.models.role import ServiceRole
from broker_runtime.system.process import start_over

QUEUED = 256  # messages, each way
STEP = 0.005  # seconds between looks at the other queue


class Streamer(ServiceRole, Consumer):
    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        self.pace = Pace(seconds=0.25)
        self.saved_names = [] if assignment.blueprint.endless else ["one call for all packets"]  # which bars a replay
        self._call: _OpenCall | None = None
        self._reader = Reader(Any, self.node.takes)
        self._emitter = Emitter(self.node.name, outlets.output)
        self._emitter.stream()

    def consume(self, parcel: Parcel) -> None:
        requests = self._requests_in(parcel)
        if self.assignment.blueprint.endless:
            return self._call_with(requests, parcel.port)
        for _, request in requests:
            self._put(request)

    def release(self) -> bool:
        if self._call is None or self._call.replies.empty():
            return False
        self._receive(self._call, until_end=False)
        return True

    def snapshot(self, finished: bool) -> bytes:
        if self._call:
            raise Unsaveable("its call is still open")
        return b""

    def finish(self) -> None:
        if not (self.assignment.blueprint.endless or self.assignment.placement.replay):
            self._receive(self._put(None), until_end=True)
            self._call = None

    def _requests_in(self, parcel: Parcel) -> list[tuple[Any, bytes]]:
        """Each packet that fits the model's message, with that message. The others are set aside."""
        packets, rejected = parcel.read(self._reader)
        requests = []
        for packet in packets:
            try:
                requests.append((packet, self.model.request(packet)))
            except Undeliverable as error:
                rejected.append(Rejected(packet, str(error)))
        self.letters.rejected(rejected, parcel.port)
        return requests

    def _send(self, reply: bytes) -> None:
        if not self.settings.gives_nothing:
            self._emitter.emit(self.model.packet(reply), DEFAULT_PORT)

    def _put(self, request: bytes | None) -> "_OpenCall":
        call = self._call = self._call or _OpenCall(self.model.call, self.settings.reply_stream, self.output.wake)
        while True:
            try:
                call.requests.put(request, timeout=STEP)
                return call
            except Full:
                self._receive(call, until_end=False)

    def _receive(self, call: "_OpenCall", until_end: bool) -> None:
        while True:
            try:
                reply = call.replies.get(block=until_end)
            except Empty:
                return
            if isinstance(reply, bytes):
                self._send(reply)
            elif reply is not None:
                raise RunError(f"{self._unless_down(reply)}")
            elif until_end and call.all_taken:
                return
            else:
                raise RunError("The model ended its call before it had read all of its input.")

    def _call_with(self, requests: list[tuple[Any, bytes]], port: str) -> None:
        if not requests:
            return
        try:
            answer = self.model.call(iter([request for _, request in requests]), self.settings.timeout)
            replies = list(answer) if self.settings.reply_stream else [answer]
        except grpc.RpcError as error:
            cause = f"In a call with {len(requests)} packets: {self._unless_down(error)}"
            return self.letters.rejected([Rejected(packet, cause) for packet, _ in requests], port)
        for reply in replies:
            self._send(reply)

    def _unless_down(self, error: grpc.RpcError) -> CallFailed:
        """What the model had read went with it, so the run goes back to a checkpoint from before the call."""
        if (failure := self.model.failure(error)).is_down:
            logging.warning("The model is gone, and with it the open call.")
            time.sleep(0.5)
            self.model.connect(time.monotonic() + self.model.patience)
            start_over()
        return failure


class _OpenCall:
    def __init__(self, rpc: Any, reply_stream: bool, wake: Callable[[], None]) -> None:
        self.requests: Queue[bytes | None] = Queue(QUEUED)
        self.replies: Queue[bytes | grpc.RpcError | None] = Queue(QUEUED)  # None is a good end
        self.all_taken = False
        self._wake = wake
        threading.Thread(target=self._run, args=(rpc, reply_stream), name="model", daemon=True).start()

    def _run(self, rpc: Any, reply_stream: bool) -> None:
        try:
            answer = rpc(iter(self._next_request, None))
            for reply in answer if reply_stream else [answer]:
                self._hand_over(reply)
            self._hand_over(None)
        except grpc.RpcError as error:
            self._hand_over(error)

    def _next_request(self) -> bytes | None:
        request = self.requests.get()
        self.all_taken = request is None
        return request

    def _hand_over(self, reply: bytes | grpc.RpcError | None) -> None:
        self.replies.put(reply)
        if self.replies.qsize() <= 1:
            self._wake()
