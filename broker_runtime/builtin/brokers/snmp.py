"""Polls routers, switches and other SNMP agents."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from msgspec import Meta

from broker_runtime.api.plugin import Broker, Chunk, Context, Rejected, Settings
from broker_runtime.api.types import ANY, Type
from broker_runtime.builtin.net.retries import Unavailable
from broker_runtime.builtin.net.waiting import idle_until, meanwhile
from broker_runtime.errors import RunError
from broker_runtime.mapping import Mapper, source_table
from broker_runtime.units import Period

OID = re.compile(r"\.?[012](\.\d+)+")
SHORTEST_PASSWORD = 8


class SnmpSettings(Settings, kw_only=True, frozen=True):
    host: Annotated[str | tuple[str, ...], Meta(description="The agent or agents, as HOST or HOST:PORT.")]
    get: Annotated[dict[str, str], Meta(description="Single values: a numeric OID for each field.")] = {}
    walk: Annotated[dict[str, str], Meta(description="The columns of a table: a numeric OID for each field.")] = {}
    binary: Annotated[tuple[str, ...], Meta(description="The fields that are bytes, such as MAC addresses.")] = ()
    poll: Annotated[Period | None, Meta(description="Ask again this often.")] = None
    community: Annotated[
        str, Meta(description="The community, for SNMP v2c. Give it as a ${VARIABLE}.", extra={"secret": True})
    ] = ""
    user: Annotated[str, Meta(description="The user, for SNMP v3.")] = ""
    auth: Annotated[Literal["md5", "sha", "sha256", "sha512"], Meta(description="How v3 authenticates.")] = "sha"
    auth_password: Annotated[str, Meta(description="The password for v3's authentication.")] = ""
    privacy: Annotated[Literal["aes", "aes256", "aes256-cisco"], Meta(description="How v3 encrypts.")] = "aes"
    privacy_password: Annotated[str, Meta(description="The password for v3's encryption.")] = ""
    timeout: Annotated[Period, Meta(description="How long to wait for each of two tries.")] = Period.default(2)

    def __post_init__(self) -> None:
        if not self.get and not self.walk:
            raise ValueError('Give "get", "walk" or both, such as "get": {"name": "1.3.6.1.2.1.1.5.0"}.')
        if bool(self.community) == bool(self.user):
            raise ValueError('Give either "community", for SNMP v2c, or "user", for v3.')
        for name, oid in (self.get | self.walk).items():
            if name in ("host", "time", "index") or (name in self.get and name in self.walk):
                raise ValueError(f'There is a field "{name}" already. Choose another name.')
            if "${" not in oid and not OID.fullmatch(oid):
                raise ValueError(
                    f'"{oid}" is not a numeric OID such as 1.3.6.1.2.1.1.5.0. `snmptranslate -On` gives it.'
                )
        if self.privacy_password and not self.auth_password:
            raise ValueError('"privacy_password" needs an "auth_password".')
        if any(
            0 < len(word) < SHORTEST_PASSWORD and "${" not in word
            for word in (self.auth_password, self.privacy_password)
        ):
            raise ValueError(f"An SNMP v3 password has at least {SHORTEST_PASSWORD} characters.")


class SnmpBroker(Broker[SnmpSettings]):
    """Gets and walks values over SNMP v2c or v3."""

    SETTINGS = SnmpSettings
    REPLAYS = False
    DESCRIBED_BY = ("get", "walk")

    def __init__(self, settings: SnmpSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.hosts = (settings.host,) if isinstance(settings.host, str) else settings.host
        self.names = ["host", "time", *(["index"] if settings.walk else []), *settings.get, *settings.walk]
        self.mapper = Mapper(context.takes, context.mapping, source="the SNMP poll")
        self.manager: Any = None

    @classmethod
    def requirements(cls, settings: SnmpSettings) -> list[str]:
        return ["pysnmp>=7.1.6", *["cryptography>=43"] * bool(settings.privacy_password)]

    @classmethod
    def is_live(cls, settings: SnmpSettings) -> bool:
        return settings.poll is not None

    def describe(self) -> Type | None:
        known = {"host": Type("str"), "time": Type("datetime"), "index": Type("str")}
        return source_table({name: known.get(name, ANY) for name in self.names}, "the SNMP poll")

    def read(self, position: Any) -> Iterator[Chunk]:
        from broker_runtime.builtin.net.snmp import Manager, credentials

        settings = self.settings
        auth, privacy = (settings.auth, settings.auth_password), (settings.privacy, settings.privacy_password)
        self.manager = Manager(credentials(settings.community, settings.user, auth, privacy), settings.timeout)
        any_answered = False
        while True:
            began = time.monotonic()
            results = yield from meanwhile(partial(self.manager.loop.run_until_complete, self._ask_all()), self.context)
            any_answered = any_answered or any(isinstance(result, list) for result in results)
            if not any_answered:
                raise RunError(f'{results[0]}. Check "host" and the credentials.')
            yield from map(self._chunk, self.hosts, results)
            if settings.poll is None:
                return
            yield from idle_until(began + settings.poll, None, self.context)

    def close(self) -> None:
        if self.manager:
            self.manager.close()
            self.manager = None

    async def _ask_all(self) -> list[Any]:
        import asyncio

        return list(await asyncio.gather(*map(self._ask, self.hosts)))

    async def _ask(self, host: str) -> list[list[Any]] | Unavailable:
        address, now = _address(host), datetime.now(UTC)
        try:
            values = await self.manager.get(address, [oid.lstrip(".") for oid in self.settings.get.values()])
            columns = [await self.manager.walk(address, oid.lstrip(".")) for oid in self.settings.walk.values()]
        except Unavailable as error:
            return error
        if not columns:
            return [[host, now, *values]]
        indexes = dict.fromkeys(index for column in columns for index in column)
        if not indexes:
            return Unavailable(f'{host} has nothing below the OIDs of "walk"')
        return [[host, now, index, *values, *(column.get(index) for column in columns)] for index in indexes]

    def _chunk(self, host: str, result: list[list[Any]] | Unavailable) -> Chunk:
        if isinstance(result, Unavailable):
            return Chunk([], rejected=[Rejected({"host": host, "time": datetime.now(UTC)}, f"{result}.", host)])
        rows = [list(map(self._as_text, self.names, row)) for row in result]
        return self.mapper.rows(self.names, rows, lambda row: host)

    def _as_text(self, name: str, value: Any) -> Any:
        if isinstance(value, bytes) and name not in self.settings.binary:
            with suppress(UnicodeDecodeError):
                return value.decode()
        return value


def _address(host: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{host}")
        return parts.hostname or "", parts.port or 161
    except ValueError:
        raise RunError(f'"{host}" in "host" is not HOST, HOST:PORT or [IPv6]:PORT.') from None


PLUGIN = SnmpBroker
