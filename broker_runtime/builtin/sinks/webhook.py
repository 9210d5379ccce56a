"""Sends packets to a URL as JSON, each with an idempotency key."""

import hashlib
from typing import Annotated, Any, Literal

from msgspec import Meta

from broker_runtime.api.plugin import Context, Located, Rejected, Sink
from broker_runtime.builtin.net.http import REQUIREMENTS, Client, HttpSettings
from broker_runtime.encoding import json_text
from broker_runtime.encoding.identity import Identities
from broker_runtime.encoding.rows import UNWRITABLE, sift

OF_THE_PACKET = {400, 409, 413, 422}


class WebhookSettings(HttpSettings, kw_only=True, frozen=True):
    method: Annotated[Literal["POST", "PUT", "PATCH"], Meta(description="The request's method.")] = "POST"
    batch: Annotated[
        Annotated[int, Meta(ge=1)] | None, Meta(description='Send arrays of up to this many {"key", "packet"} objects.')
    ] = None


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
        self.client: Client | None = None

    @classmethod
    def requirements(cls, settings: WebhookSettings) -> list[str]:
        return REQUIREMENTS

    @classmethod
    def locate(cls, setting: str, value: str) -> Located:
        return Located(value, only_read=True)

    def recover(self, receipt: Any) -> None:
        self.identities = Identities(self.context, receipt)
        self.client = Client(self.settings, self.context)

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
            declined = sift(messages[start : start + size], self._send, (BodyRefused,))[1]
            rejected += [Rejected(each.payload[2], each.cause) for each in declined]
        return rejected

    def stage(self) -> int:
        return self.identities.sent

    def publish(self, receipt: Any) -> None:
        pass

    def close(self) -> None:
        if self.client:
            self.client.close()

    def _send(self, messages: list[tuple[str, bytes, Any]]) -> None:
        assert self.client
        key, body, _ = messages[0]
        if self.settings.batch:
            body = b"[%b]" % b",".join(b'{"key":"%b","packet":%b}' % (key.encode(), text) for key, text, _ in messages)
            key = hashlib.blake2b(body, digest_size=16).hexdigest()
        answer = self.client.request(self.settings.method, self.settings.url, body, {"Idempotency-Key": key})
        if answer.status in OF_THE_PACKET:
            raise BodyRefused(
                f"{self.client.origin} answers {answer.status} {answer.reason}: {self.client.excerpt(answer)}"
            )
        if answer.status >= 300:
            raise self.client.refusal(answer)


PLUGIN = WebhookSink
