"""Names the sources that keep event time from going on, as no window closes while one does."""

import math
from collections.abc import Mapping

from broker_runtime.data.blueprint import Blueprint
from broker_runtime.data.graph import upstream
from broker_runtime.engine.wire.control import Beat

SILENT_FOR = 5.0  # seconds


class Holdups:
    def __init__(self) -> None:
        self._moved: dict[str, tuple[float | None, float]] = {}  # by member: its watermark, and since when

    def find(self, blueprint: Blueprint, beats: Mapping[str, Beat], now: float) -> dict[str, list[str]]:
        """By the member of a source, the components in which it holds back what other sources have brought."""
        timed = {node.name: node.members for node in blueprint.nodes if node.event_time}
        levels = {member: self._level(member, beats.get(member), now) for name in timed for member in timed[name]}
        found: dict[str, list[str]] = {}
        for node in blueprint.nodes if len(levels) > 1 else ():
            members = [member for name in upstream(blueprint, node.name) for member in timed.get(name, ())]
            latest = max((levels[member] for member in members), default=-math.inf)
            for member in members if node.kind != "sink" else ():
                beat, is_behind = beats.get(member), levels[member] < latest
                is_silent = beat and not (beat.finished or beat.idle or beat.backlog)
                if is_behind and is_silent and now > self._moved[member][1] + SILENT_FOR:
                    found.setdefault(member, []).append(node.name)
        return found

    def _level(self, member: str, beat: Beat | None, now: float) -> float:
        watermark = beat.watermark if beat else None
        if beat is None or member not in self._moved or self._moved[member][0] != watermark:
            self._moved[member] = watermark, now
        return -math.inf if watermark is None else watermark


def in_words(member: str, components: list[str]) -> str:
    return (
        f"{member} holds the watermark of {', '.join(components)} back, as its event time stands still. "
        f'If it may fall silent, give {member.partition(".")[0]} "idle_after".'
    )
