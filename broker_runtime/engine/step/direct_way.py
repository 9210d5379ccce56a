"""Takes the first packets that wait through the direct loop, and keeps the backlog and the blame in step with it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from broker_runtime.data.codec.values import decode
from broker_runtime.engine.step.backlog import Backlog
from broker_runtime.engine.step.blame import Blame
from broker_runtime.engine.step.brick import Brick
from broker_runtime.engine.step.deadlines import TimedOut
from broker_runtime.engine.step.direct import DirectLoop, Stopped
from broker_runtime.engine.step.emitter import Emitter
from broker_runtime.engine.step.executors import Alarm
from broker_runtime.engine.step.passing import Passing
from broker_runtime.engine.step.work import Work


class DirectWay:
    def __init__(
        self, brick: Brick, loop: DirectLoop, passing: Passing, emitter: Emitter, backlog: Backlog, blame: Blame | None
    ) -> None:
        self.loop = loop
        self.work: Work | None = None  # what the loop is going through
        self._brick, self._passing, self._emitter, self._backlog, self._blame = brick, passing, emitter, backlog, blame
        self._passed = 0  # of that work, since the loop began
        self._suspects_before = 0  # the place up to which it is closed, as there is a suspect

    def is_open(self) -> bool:
        backlog, blame = self._backlog, self._blame
        if not (backlog.waiting and backlog.head_is_next):
            return False
        work = backlog.waiting[0]
        if blame and blame.careful and work.place >= self._suspects_before:
            has_suspect = blame.first_suspect(work.packets) is not None
            self._suspects_before = work.place + work.count if has_suspect else 0
        return not self._suspects_before or work.place >= self._suspects_before

    def run(self, alarm: Alarm | None, watched: bool) -> Stopped:
        """The packet of a call that it returns is then the first that waits."""
        work = self.work = self._backlog.waiting[0]
        self._passed, blame = 0, self._blame if self._blame and self._blame.careful else None
        if blame:
            blame.begin(work, work.packets)
        stopped = self._call(work, alarm, watched)
        if blame:
            blame.end(work, returned=not (stopped and stopped[1]))
        if stopped:
            self._emitter.own_thread.leave(stopped[0])
        self._pass(work, self.loop.begun - bool(stopped))
        self.work = None
        return stopped

    def catch_up(self) -> None:
        """Make the backlog show where it stands: all before its current packet are gone."""
        if self.work:
            self._pass(self.work, self.loop.begun - 1)

    def _call(self, work: Work, alarm: Alarm | None, watched: bool) -> Stopped:
        process, packets = self._brick.instance.caller(work.parcel.port), work.read
        if packets is None:
            process, packets = _decoding(process), work.parcel.large_packets
        if alarm is None:
            return self.loop.run(process, packets, work.start, self._passing.loop_over(work, watched))
        try:
            return alarm.run(partial(self.loop.run, alarm.timing(process), packets, work.start))
        except TimedOut as error:
            return self._emitter.own_thread.call, error

    def _pass(self, work: Work, gone: int) -> None:
        count, self._passed = gone - self._passed, gone
        work.start += count
        self._backlog.skip(count)
        if not work.count:
            self._backlog.waiting.popleft()


def _decoding(process: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda packet: process(decode(packet))
