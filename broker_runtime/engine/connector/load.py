"""Where the time goes: members' running totals become shares of the last few seconds, and of the whole run."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping

from msgspec.structs import astuple

from broker_runtime.data.blueprint import Blueprint, Node
from broker_runtime.engine.connector.records import Load
from broker_runtime.engine.wire.control import Beat, Times

WINDOW = 3.0  # seconds
PACE_WINDOW = 30.0
FEW_PACKETS = 10  # in the window; the time for each is then taken from a longer one
BOTTLENECK = 0.6  # the least share of its time for which one is busy


class Gauges:
    def __init__(self) -> None:
        self._last: dict[str, Beat] = {}  # all are by member
        self._whole: dict[str, Times] = defaultdict(Times)
        self._steady: dict[str, Times] = defaultdict(Times)  # since the replicas last changed
        self._recent: dict[str, deque[Times]] = defaultdict(deque)

    def note(self, beats: Mapping[str, Beat]) -> None:
        for member, beat in beats.items():
            last, self._last[member] = self._last.get(member), beat
            new = _sum([beat.times], less=last.times) if last and last.began == beat.began else beat.times
            if new.total > 0:
                recent = self._recent[member]
                recent.append(new)
                while sum(it.total for it in recent) - recent[0].total >= WINDOW:
                    recent.popleft()
                for sums in (self._whole, self._steady):
                    sums[member] = _sum([sums[member], new])

    def begin_anew(self) -> None:
        self._steady.clear()
        self._recent.clear()

    def steady_for(self, blueprint: Blueprint) -> float:
        return min(self._steady[member].total for node in blueprint.nodes for member in node.members)

    def of(self, node: Node, members: Iterable[str]) -> Load:
        """In the last few seconds."""
        members = list(members)
        recent = _sum(it for member in members for it in self._recent[member])
        is_few = recent.packets < FEW_PACKETS * len(members)
        load = _load(node, recent, _sum(self._steady[member] for member in members) if is_few else recent)
        load.cores *= len(members)
        load.rate *= len(members)
        load.memory = max(self._last.get(member, Beat()).memory for member in members)
        return load

    def of_whole_run(self, node: Node, member: str = "") -> Load:
        members = [member] if member else [it for it in self._whole if it.partition(".")[0] == node.name]
        total = _sum(self._whole[it] for it in members)
        return _load(node, total, total)


class TimeLeft:
    """By the pace of the last half minute, which follows a change of replicas or the end of a cache's hits."""

    def __init__(self) -> None:
        self._seen: deque[tuple[float, float]] = deque()  # times, and the shares that were done

    def at(self, done: float, now: float) -> float | None:
        seen = self._seen
        if seen and done < seen[-1][1]:  # it has gone back to a checkpoint
            seen.clear()
        while len(seen) > 1 and seen[1][0] < now - PACE_WINDOW and seen[1][1] < done:
            seen.popleft()
        if not seen or done > seen[-1][1]:
            seen.append((now, done))
        since, before = seen[0]
        return (1 - done) * (now - since) / (done - before) if before < done < 1 else None


def bottleneck(busy: Mapping[str, float]) -> str:
    """The component that is busiest, if it is busy enough to hold the others up."""
    name = max(busy, key=busy.__getitem__, default="")
    return name if name and busy[name] >= BOTTLENECK else ""


def _load(node: Node, times: Times, for_packets: Times) -> Load:
    if times.total <= 0:
        return Load()
    busy, blocked = (min(1.0, max(0.0, it / times.total)) for it in (times.busy, times.blocked))
    return Load(
        busy=busy,
        waiting=max(0.0, 1 - busy - blocked),
        blocked=blocked,
        saving=times.saving / times.total,
        seconds_each=for_packets.busy * node.in_flight / for_packets.packets if for_packets.packets > 0 else None,
        rate=max(0.0, times.packets / times.total),
        cores=times.cpu / times.total,
    )


def _sum(times: Iterable[Times], less: Times | None = None) -> Times:
    rows = [*map(astuple, times), [-it for it in astuple(less or Times())]]
    return Times(*map(sum, zip(*rows, strict=True)))
