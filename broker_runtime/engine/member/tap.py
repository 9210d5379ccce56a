"""The last packets of each port, for the studio. They reach the status file, so a member taps only when asked to."""

from collections import Counter, defaultdict, deque
from typing import Any

import msgspec

from broker_runtime.data.codec.columns import decode_columns, take, to_rows
from broker_runtime.data.codec.loads import Load, table_load
from broker_runtime.data.codec.packets import decode
from broker_runtime.engine.wire.control import PortView
from broker_runtime.engine.wire.outbox import Outbox
from broker_runtime.system.logs import fit_to_show

PACKETS = 5
LONGEST_TEXT = 200
MOST_ITEMS = 40
LONGEST_SAMPLE = 2000


class Tap:
    def __init__(self) -> None:
        self._sent = Counter[str]()
        self._unread: dict[str, deque[Load]] = defaultdict(lambda: deque(maxlen=PACKETS))
        self._samples: dict[str, list[str]] = defaultdict(list)

    def views(self, outbox: Outbox) -> dict[str, PortView]:
        """Packets are decoded here, a few times a second, and not as they pass."""
        views = {}
        for name, port in outbox.ports.items():
            unread, fresh = self._unread[name], list[str]()
            loads = [unread.popleft() for _ in range(len(unread))]
            while loads and len(fresh) < PACKETS:
                fresh[:0] = map(_sample, _last_packets(loads.pop()))
            self._samples[name] = [*self._samples[name], *fresh][-PACKETS:]
            backlog = {route.connection.target: sum(lane.packets for lane in route.lanes) for route in port.routes}
            views[name] = PortView(self._sent[name], backlog, self._samples[name])
        return views

    def note(self, port: str, load: Load) -> None:
        self._sent[port] += load.packets
        self._unread[port].append(load)


def first_of(load: Load, count: int) -> Load:
    if count >= load.packets:
        return load
    return table_load(take(load.columns(), slice(count))) if load.columnar else load.select(list(range(count)))


def _last_packets(load: Load) -> list[Any]:
    if load.columnar:
        return to_rows(take(decode_columns(load.parts[0]), slice(max(0, load.packets - PACKETS), load.packets)))
    return [decode(row) for row in load.rows()[-PACKETS:]]


def shown(packet: Any) -> str:
    """As one line of JSON."""
    return msgspec.json.format(msgspec.json.encode(_shortened(packet)), indent=0).decode()


def _sample(packet: Any) -> str:
    text = shown(packet)
    return text if len(text) <= LONGEST_SAMPLE else text[:LONGEST_SAMPLE] + "…"


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        entries = {_shortened(str(key)): _shortened(value[key]) for key in list(value)[:MOST_ITEMS]}
        return entries | ({"…": f"{len(value):,} fields"} if len(value) > MOST_ITEMS else {})
    if isinstance(value, list | tuple):
        return [*map(_shortened, value[:MOST_ITEMS]), *[f"… {len(value):,} items"] * (len(value) > MOST_ITEMS)]
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    # Secrets are hidden first, as half of one would no longer be known.
    text = fit_to_show(str(value)).encode(errors="replace").decode()
    return text if len(text) <= LONGEST_TEXT else text[:LONGEST_TEXT] + "…"
