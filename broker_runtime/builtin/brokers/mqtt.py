"""Receives the messages of MQTT topics, and acknowledges each once a checkpoint holds it."""

import hashlib
import queue
import ssl
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal
from urllib.parse import unquote, urlsplit

from msgspec import Meta

from broker_runtime.api.plugin import Broker, Chunk, Context, Settings
from broker_runtime.builtin.net.messages import Format, Messages
from broker_runtime.builtin.net.mqtt_deliveries import Deliveries
from broker_runtime.builtin.net.retries import Backoff, RetryFor, Unavailable
from broker_runtime.builtin.net.waiting import STEP
from broker_runtime.errors import RunError
from broker_runtime.units import Duration

MOST_MESSAGES = 2000
MOST_UNACKNOWLEDGED = 20_000
GLANCE = 0.002  # seconds, between chunks while a commit is awaited
FAREWELL_SECONDS = 2
SESSION_SECONDS = 24 * 3600
PASSING = ("Server unavailable", "Server busy")
HANG_UPS = 'that port may want the other of mqtt:// and mqtts://, or a "cert_file" that the server trusts'


class MqttSettings(Settings, kw_only=True, frozen=True):
    url: Annotated[str, Meta(description="mqtt://HOST:PORT, or mqtts://HOST:PORT for TLS.")]
    topic: Annotated[str | tuple[str, ...], Meta(description="The topic or topics, with + and # as wildcards.")]
    user: Annotated[str, Meta(description="The user, where the URL has none.")] = ""
    password: Annotated[str, Meta(description="The password. Give it as a ${VARIABLE}.")] = ""
    ca_file: Annotated[str, Meta(description="The certificate of a private authority to trust.")] = ""
    cert_file: Annotated[str, Meta(description="The client's certificate, in PEM, if the server asks for one.")] = ""
    key_file: Annotated[str, Meta(description="The private key of that certificate, in PEM.")] = ""
    protocol: Annotated[Literal["5", "3.1.1"], Meta(description="The version of MQTT.")] = "5"
    client_id: Annotated[str, Meta(description="The session's name. By default, each run has its own.")] = ""
    format: Format = "json"
    topic_field: Annotated[str, Meta(description="Add the message's topic under this name.")] = ""
    retry_for: RetryFor = Duration.default(300)

    def __post_init__(self) -> None:
        if "${" not in self.url and not self.url.startswith(("mqtt://", "mqtts://")):
            raise ValueError('"url" must begin with mqtt:// or mqtts://.')
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError('A client certificate needs both "cert_file" and "key_file".')
        if self.cert_file and self.url.startswith("mqtt://"):
            raise ValueError('A client certificate needs TLS. Begin "url" with mqtts://.')


class MqttBroker(Broker[MqttSettings]):
    """Subscribes to MQTT topics."""

    SETTINGS = MqttSettings
    PATHS = ("ca_file", "cert_file", "key_file")
    REPLAYS = False

    def __init__(self, settings: MqttSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.topics = (settings.topic,) if isinstance(settings.topic, str) else settings.topic
        self.messages = Messages(settings.format, context)
        self.client: Any = None
        self.inbox: queue.Queue[tuple[int, Any]] = queue.Queue(MOST_MESSAGES)
        self.deliveries = Deliveries()
        self.taken_at = 0.0  # the last messages, from the inbox
        self.connections = 0
        self.session_began = 0  # with this connection
        self.is_subscribed = False  # the server has said so, to this process or an earlier one
        self.refusal = ""
        self.trouble = "does not answer"

    @classmethod
    def requirements(cls, settings: MqttSettings) -> list[str]:
        return ["paho-mqtt>=2.1"]

    @classmethod
    def is_live(cls, settings: MqttSettings) -> bool:
        return True

    def read(self, position: Any) -> Iterator[Chunk]:
        self.is_subscribed = position is not None
        self._connect()
        backoff = Backoff(self.settings.retry_for, self.context)
        while True:
            messages = self._arrived()
            if self.refusal:
                raise RunError(f"The MQTT server at {self.server} {self.refusal}")
            if self.client.is_connected():
                backoff.reset()
            elif not messages:
                backoff.after(Unavailable(f"The MQTT server at {self.server} {self.trouble}"))
            chunk = self._chunk(messages)
            yield Chunk(chunk.packets, self.deliveries.count if self.is_subscribed else None, chunk.rejected)
            self._acknowledge()

    def commit(self, position: int) -> None:
        self.deliveries.durable = position
        self._acknowledge()

    @property
    def awaits_commit(self) -> bool:
        return self.deliveries.may_fill_window

    def close(self) -> None:
        if client := self.client:
            self.client = None
            self._await_round_trip(client)
            client.disconnect()
            client.loop_stop()

    def _acknowledge(self) -> None:
        for packet_id in self.deliveries.take_durable(self.connections, self.session_began):
            self.client.ack(packet_id, 1)

    def _await_round_trip(self, client: Any) -> None:
        """Closing a socket with unread messages resets it, and the server may then miss the last acknowledgements."""
        answered = threading.Event()
        client.on_unsubscribe = lambda *_: answered.set()
        if self.deliveries.durable and client.is_connected():
            client.unsubscribe("composer/never-subscribed")
            answered.wait(FAREWELL_SECONDS)

    def _connect(self) -> None:
        from paho.mqtt import client as mqtt
        from paho.mqtt.enums import CallbackAPIVersion
        from paho.mqtt.packettypes import PacketTypes
        from paho.mqtt.properties import Properties

        settings, url = self.settings, urlsplit(self.settings.url)
        self.server = url.netloc.rpartition("@")[2]
        session = repr((self.context.run_id, self.context.component, self.topics))
        name = settings.client_id or "composer" + hashlib.sha256(session.encode()).hexdigest()[:15]
        version: dict[str, Any] = {"protocol": mqtt.MQTTv5} if settings.protocol == "5" else {"clean_session": False}
        client = self.client = mqtt.Client(CallbackAPIVersion.VERSION2, name, manual_ack=True, **version)
        client.on_connect, client.on_subscribe, client.on_message = self._connected, self._subscribed, self._received
        client.on_connect_fail, client.on_disconnect = self._failed_to_connect, self._disconnected
        client.reconnect_delay_set(1, 5)
        if user := settings.user or unquote(url.username or ""):
            client.username_pw_set(user, settings.password or unquote(url.password or ""))
        options: dict[str, Any] = {}
        if settings.protocol == "5":
            options = {"clean_start": False, "properties": Properties(PacketTypes.CONNECT)}  # type: ignore[no-untyped-call]
            options["properties"].SessionExpiryInterval = SESSION_SECONDS
            options["properties"].ReceiveMaximum = MOST_UNACKNOWLEDGED
        if url.scheme == "mqtts":
            self._use_tls(client)
        try:
            client.connect_async(url.hostname or "", url.port or (8883 if url.scheme == "mqtts" else 1883), **options)
        except ValueError:
            raise RunError('"url" has no valid host and port.') from None
        client.loop_start()

    def _use_tls(self, client: Any) -> None:
        files = {name: file for name in self.PATHS if (file := getattr(self.settings, name))}
        try:
            # Without a password, OpenSSL would ask at the terminal for that of an encrypted key.
            client.tls_set(files.get("ca_file"), files.get("cert_file"), files.get("key_file"), keyfile_password="")
        except OSError as error:
            named = ", ".join(f'"{name}" ({file})' for name, file in files.items())
            raise RunError(f"Cannot use {named}: {error}. Give certificates and their key in plain PEM.") from None

    def _failed_to_connect(self, *_: Any) -> None:
        error = sys.exception()  # paho calls this while it handles the error, and does not pass it
        if isinstance(error, ssl.SSLCertVerificationError):
            self.trouble = f"is not trusted: {error.verify_message.rstrip('.')}"
            if not self.connections:
                self.refusal = f'{self.trouble}. Check the host in "url", and give a private authority as "ca_file".'
        elif isinstance(error, ssl.SSLError | ConnectionResetError):
            self.trouble = f"breaks off TLS ({error}); {HANG_UPS}"
        else:
            self.trouble = f"cannot be reached: {error}"

    def _disconnected(self, *_: Any) -> None:
        self.trouble = "has closed the connection" if self.connections else f"hangs up at once; {HANG_UPS}"

    def _connected(self, client: Any, _: Any, flags: Any, reason: Any, properties: Any) -> None:
        self.connections += 1
        if reason.is_failure:
            if str(reason) not in PASSING:
                self.refusal = f'refuses the connection: {reason}. Check "user", "password" and "protocol".'
            return
        if not flags.session_present:
            self.session_began, self.is_subscribed = self.connections, False
        # Subscribing again would bring the retained messages again, but a named session may have other topics.
        if not self.is_subscribed or (self.settings.client_id and self.connections == 1):
            self._subscribe(client)

    def _subscribe(self, client: Any) -> None:
        from paho.mqtt.subscribeoptions import SubscribeOptions

        options: Any = 1
        if self.settings.protocol == "5" and not self.settings.client_id:
            options = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
        try:
            client.subscribe([(topic, options) for topic in self.topics])
        except ValueError:
            self.refusal = 'cannot take this "topic": + stands for a whole level, and # for the last.'

    def _subscribed(self, client: Any, _: Any, mid: int, reasons: list[Any], properties: Any) -> None:
        for topic, reason in zip(self.topics, reasons, strict=True):
            if reason.is_failure:
                self.refusal = f"refuses the topic {topic}: {reason}."
        self.is_subscribed = not self.refusal

    def _received(self, client: Any, _: Any, message: Any) -> None:
        while self.client is client:
            with suppress(queue.Full):
                return self.inbox.put((self.connections, message), timeout=STEP)

    def _arrived(self) -> list[Any]:
        try:
            waiting = [self.inbox.get(timeout=GLANCE if self.awaits_commit else STEP)]
        except queue.Empty:
            return []
        if time.monotonic() < self.taken_at + GLANCE and not self.awaits_commit:
            time.sleep(GLANCE)  # in a flood, a chunk for each message would cost more than receiving it
        self.taken_at = time.monotonic()
        waiting += [self.inbox.get_nowait() for _ in range(self.inbox.qsize())]
        return [message for connection, message in waiting if self.deliveries.is_new(message, connection)]

    def _chunk(self, messages: list[Any]) -> Chunk:
        extras = {self.settings.topic_field: [each.topic for each in messages]} if self.settings.topic_field else {}
        bodies = [message.payload for message in messages]
        return self.messages.chunk(bodies, extras, lambda index: messages[index].topic)


PLUGIN = MqttBroker
