"""Sends packets to a URL as JSON, each with an idempotency key."""

import hashlib
import threading
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Annotated, Any, Literal

from msgspec import Meta

from broker_runtime.api.plugin import Context, Located, Rejected, Sink
from broker_runtime.builtin.net.http import REQUIREMENTS, Client, HttpSettings
from broker_runtime.encoding import json_text
from broker_runtime.encoding.identity import Identities
from broker_runtime.encoding.rows import UNWRITABLE, sift
from broker_runtime.system.rate import RateLimit
from broker_runtime.units import Rate

OF_THE_PACKET = {400, 409, 413, 422}


class WebhookSettings(HttpSettings, kw_only=True, frozen=True):
    method: Annotated[Literal["POST", "PUT", "PATCH"], Meta(description="The request's method.")] = "POST"
    batch: Annotated[
        Annotated[int, Meta(ge=1)] | None, Meta(description='Send arrays of up to this many {"key", "packet"} objects.')
    ] = None
    in_flight: Annotated[
        int, Meta(ge=1, le=1024, description="How many requests are under way at once. Above 1, they keep no order.")
    ] = 1
    rate: Annotated[Rate | None, Meta(description='The most requests, over all replicas, such as "50/s".')] = None


class BodyRefused(Exception):
    """The receiver will not take this body."""


class WebhookSink(Sink[WebhookSettings]):
    """Sends each packet to a URL, at least once."""

    SETTINGS = WebhookSettings
    PATHS = ("ca_file",)
    REPLICABLE = True
    STAGES = False

    def __init__(self, settings: WebhookSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._senders = ThreadPoolExecutor(settings.in_flight)
        self._under_way: set[Future[list[Rejected]]] = set()
        self._clients: dict[int, Client] = {}  # by thread
        self._rate = RateLimit(settings.rate, context.replica, context.replicas) if settings.rate else None

    @classmethod
    def requirements(cls, settings: WebhookSettings) -> list[str]:
        return REQUIREMENTS

    @classmethod
    def locate(cls, setting: str, value: str) -> Located:
        return Located(value, only_read=True)

    def recover(self, receipt: Any) -> None:
        self.identities = Identities(self.context, receipt)

    def write(self, packets: list[Any]) -> list[Rejected]:
        rejected, messages = [], []
        for packet in packets:
            try:
                body = json_text.encode(packet)
                messages.append((self.identities.next(body), body, packet))
            except UNWRITABLE as error:
                rejected.append(Rejected(packet, str(error)))
        size = self.settings.batch or 1
        for start in range(0, len(messages), size):
            if self.settings.in_flight == 1:
                rejected += self._deliver(messages[start : start + size])
                continue
            if len(self._under_way) == self.settings.in_flight:
                rejected += self._collect(FIRST_COMPLETED)
            self._under_way.add(self._senders.submit(self._deliver, messages[start : start + size]))
        return rejected

    def settle(self) -> list[Rejected]:
        return self._collect(ALL_COMPLETED)

    def stage(self) -> int:
        return self.identities.sent

    def publish(self, receipt: Any) -> None:
        pass

    def close(self) -> None:
        for client in list(self._clients.values()):
            client.close()

    def _collect(self, until: str) -> list[Rejected]:
        done, self._under_way = wait(self._under_way, return_when=until)
        return [each for request in done for each in request.result()]

    def _deliver(self, messages: list[tuple[str, bytes, Any]]) -> list[Rejected]:
        return [Rejected(each.payload[2], each.cause) for each in sift(messages, self._send, (BodyRefused,))[1]]

    def _send(self, messages: list[tuple[str, bytes, Any]]) -> None:
        if (client := self._clients.get(threading.get_ident())) is None:
            before_each = self._rate.wait if self._rate else None
            client = self._clients[threading.get_ident()] = Client(self.settings, self.context, before_each)
        key, body, _ = messages[0]
        if self.settings.batch:
            body = b"[%b]" % b",".join(b'{"key":"%b","packet":%b}' % (key.encode(), text) for key, text, _ in messages)
            key = hashlib.blake2b(body, digest_size=16).hexdigest()
        answer = client.request(self.settings.method, self.settings.url, body, {"Idempotency-Key": key})
        if answer.status in OF_THE_PACKET:
            raise BodyRefused(f"{client.origin} answers {answer.status} {answer.reason}: {client.excerpt(answer)}")
        if answer.status >= 300:
            raise client.refusal(answer)


PLUGIN = WebhookSink
