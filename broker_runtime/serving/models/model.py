"""The line to a model: its messages, its rpc, and what a failed call means."""

import logging
import os
import re
import time
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from broker_runtime.data.codec.loads import PACKET_LIMIT
from broker_runtime.data.dead_letters import Undeliverable
from broker_runtime.data.schema.protobuf import fill, to_plain
from broker_runtime.engine.member.role import Assignment
from broker_runtime.engine.rpc.descriptors import Descriptors
from broker_runtime.errors import RunError
from broker_runtime.serving.models.settings import DESCRIPTORS, settings_of
from broker_runtime.system.variables import fill as fill_variables

_OPTIONS = [
    ("grpc.max_receive_message_length", PACKET_LIMIT),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
]
_CUT_OFF = re.compile(r"Socket closed|Stream removed|Connection reset|Broken pipe|End of TCP stream|recvmsg|sendmsg")
_ATTEMPT = 2.0  # seconds; then the name is looked up anew, as a container may come back at another address


class CallFailed(Exception):
    """The model, or the way to it, gave an error status."""

    def __init__(self, error: Any) -> None:
        self.code, details = error.code(), error.details() or ""
        super().__init__(f"The model answered {self.code.name}: {details}")
        self.cut_off = bool(_CUT_OFF.search(details)) and not details.startswith(("failed to connect", "Exception"))
        self.is_down = self.cut_off or self.code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


class Model:
    def __init__(self, assignment: Assignment) -> None:
        self.settings = settings_of(assignment.node)
        self.address: str = fill_variables(self.settings.address, os.environ) or assignment.placement.model
        self.patience = assignment.placement.patience
        descriptors = Descriptors((assignment.app / DESCRIPTORS).read_bytes())
        self._request = descriptors.message_class(self.settings.request)
        self._reply = descriptors.message_class(self.settings.reply)
        self._channel: grpc.Channel | None = None
        if not self.address:
            raise RunError('The "address" is empty. Give it as HOST:PORT.')
        self.connect(time.monotonic() + 4 * self.patience)

    def connect(self, deadline: float) -> None:
        """Wait until the model takes connections."""
        told = False
        while True:
            self.close()
            self._channel = channel = grpc.insecure_channel(self.address, _OPTIONS)
            try:
                grpc.channel_ready_future(channel).result(_ATTEMPT)
                break
            except grpc.FutureTimeoutError:
                if time.monotonic() > deadline:
                    raise RunError(f"The model at {self.address} stays away. Its own log should say why.") from None
                if not told:
                    logging.info("Waiting for the model at %s.", self.address)
                told = True
        forms = (
            "stream" if streams else "unary" for streams in (self.settings.request_stream, self.settings.reply_stream)
        )
        self._form = "_".join(forms)
        self.call = getattr(channel, self._form)(self.settings.method)
        self._async_call: Any = None

    def async_call(self, request: bytes) -> Any:
        """Within an event loop. Many calls at once cost half as much this way as from threads."""
        if self._async_call is None:
            channel = grpc.aio.insecure_channel(self.address, _OPTIONS)
            self._async_call = getattr(channel, self._form)(self.settings.method)
        return self._async_call(request, timeout=self.settings.timeout)

    def request(self, packet: Any) -> bytes:
        try:
            data: bytes = fill(self._request(), packet).SerializeToString()
        except (TypeError, ValueError) as error:
            raise Undeliverable(packet, f"It does not fit {self.settings.request}: {error}") from None
        return data

    def packet(self, reply: bytes) -> Any:
        try:
            return to_plain(self._reply.FromString(reply))
        except DecodeError:
            raise RunError(f'The model\'s answer is no {self.settings.reply}. Check that "proto" is its own.') from None

    def failure(self, error: grpc.RpcError) -> CallFailed:
        """Raises RunError where no other packet would fare better."""
        failed = CallFailed(error)
        if failed.code == grpc.StatusCode.UNIMPLEMENTED:
            raise RunError(f'The model has no rpc {self.settings.method}. Check that "proto" is its own.')
        return failed

    def close(self) -> None:
        if self._channel:
            self._channel.close()
