"""Asks SNMP agents for values, through pysnmp."""

import asyncio
from typing import Any

from pyasn1.type import univ
from pysnmp.error import PySnmpError
from pysnmp.hlapi.v3arch import asyncio as snmp
from pysnmp.proto import errind, rfc1902

from broker_runtime.builtin.net.retries import Unavailable
from broker_runtime.errors import RunError

AUTHENTICATION = {
    "md5": snmp.USM_AUTH_HMAC96_MD5, "sha": snmp.USM_AUTH_HMAC96_SHA,
    "sha256": snmp.USM_AUTH_HMAC192_SHA256, "sha512": snmp.USM_AUTH_HMAC384_SHA512,
}  # fmt: skip
PRIVACY = {
    "aes": snmp.USM_PRIV_CFB128_AES,
    "aes256": snmp.USM_PRIV_CFB256_AES_BLUMENTHAL,
    "aes256-cisco": snmp.USM_PRIV_CFB256_AES,  # lengthens a short key in Reeder's way
}
AT_ONCE = 25
MOST_ROWS = 1_000_000


def credentials(community: str, user: str, auth: tuple[str, str], privacy: tuple[str, str]) -> Any:
    """`auth` and `privacy` are each a protocol and a password."""
    if not user:
        return snmp.CommunityData(community)
    protocols = {"authProtocol": AUTHENTICATION[auth[0]]} if auth[1] else {}
    protocols |= {"privProtocol": PRIVACY[privacy[0]]} if privacy[1] else {}
    return snmp.UsmUserData(user, auth[1] or None, privacy[1] or None, **protocols)


class Manager:
    def __init__(self, credentials: Any, timeout: float) -> None:
        self.credentials = credentials
        self.timeout = timeout
        self.loop = asyncio.new_event_loop()
        self.engine: Any = None

    async def get(self, host: tuple[str, int], oids: list[str]) -> list[Any]:
        values = []
        for start in range(0, len(oids), AT_ONCE):
            values += [value for _, value in await self._ask(snmp.get_cmd, host, (), oids[start : start + AT_ONCE])]
        return list(map(_plain, values))

    async def walk(self, host: tuple[str, int], oid: str) -> dict[str, Any]:
        """The values below `oid`, by their index."""
        root = last = tuple(map(int, oid.split(".")))
        found: dict[str, Any] = {}
        while len(found) < MOST_ROWS:
            page = await self._ask(snmp.bulk_cmd, host, (0, AT_ONCE), [".".join(map(str, last))])
            for name, value in page:
                if tuple(name)[: len(root)] != root or isinstance(value, univ.Null):
                    return found
                if tuple(name) <= last:
                    raise Unavailable(f"{host[0]} gives the values below {oid} out of order")
                last = tuple(name)
                found[".".join(map(str, last[len(root) :]))] = _plain(value)
            if not page:
                return found
        raise RunError(f"{host[0]} has over {MOST_ROWS:,} values below {oid}. Walk a smaller part.")

    async def _ask(self, command: Any, host: tuple[str, int], bulk: tuple[int, ...], oids: list[str]) -> Any:
        self.engine = self.engine or snmp.SnmpEngine()
        transport = snmp.Udp6TransportTarget if ":" in host[0] else snmp.UdpTransportTarget
        try:
            target = await transport.create(host, timeout=self.timeout, retries=1)
        except PySnmpError:
            raise Unavailable(f"The host {host[0]} is not known") from None
        wanted = [snmp.ObjectType(snmp.ObjectIdentity(oid)) for oid in oids]
        trouble, status, _, values = await command(
            self.engine, self.credentials, target, snmp.ContextData(), *bulk, *wanted, lookupMib=False
        )
        if isinstance(trouble, errind.RequestTimedOut):
            raise Unavailable(
                f"{host[0]}:{host[1]} does not answer, as also happens with a wrong community or password"
            )
        if trouble or status:
            raise Unavailable(f"{host[0]}:{host[1]} refuses the request: {trouble or status.prettyPrint()}")
        return values

    def close(self) -> None:
        if not self.loop.is_running():
            if self.engine:
                self.engine.close_dispatcher()
            self.loop.run_until_complete(asyncio.sleep(0))
            self.loop.close()


def _plain(value: Any) -> Any:
    if isinstance(value, univ.Null):
        return None
    if isinstance(value, univ.Integer):
        return int(value)
    if isinstance(value, rfc1902.IpAddress | univ.ObjectIdentifier):
        return str(value.prettyPrint())
    return bytes(value)
