"""Decides when each call starts and where it runs, and passes outcomes on in their turn.

All of it happens on the step's own thread. While that is within a call, another may stand in for it (`standing_in`).
"""

import heapq
import itertools
import math
import threading
from collections import deque
from contextvars import copy_context
from functools import cached_property, partial
from typing import Any

from broker_runtime.data.codec.keys import Partitioner
from broker_runtime.engine.step.backlog import Backlog
from broker_runtime.engine.step.batching import Batcher
from broker_runtime.engine.step.brick import Brick
from broker_runtime.engine.step.call import Call
from broker_runtime.engine.step.calls import Calls, Ended, cache_keys
from broker_runtime.engine.step.deadlines import Deadlines, TimedOut
from broker_runtime.engine.step.direct import DirectLoop
from broker_runtime.engine.step.direct_way import DirectWay
from broker_runtime.engine.step.emitter import Emitter
from broker_runtime.engine.step.executors import Alarm, Tasks, Threads
from broker_runtime.engine.step.intake import Intake
from broker_runtime.engine.step.output import Output
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.step.passing import Passing
from broker_runtime.engine.step.requests import Cancelled, wants_stream
from broker_runtime.engine.step.setting import Setting
from broker_runtime.engine.step.work import Outcome, Work, load_outcome
from broker_runtime.errors import RunError
from broker_runtime.system.histogram import SIZES, Histogram
from broker_runtime.system.rate import RateLimit

LEFT_BEHIND = 16  # threads, besides `in_flight` of them, whose calls are overdue


class Scheduler:
    def __init__(self, brick: Brick, setting: Setting, emitter: Emitter, output: Output) -> None:
        node, shape = setting.node, brick.shape
        self._brick, self._setting, self._emitter, self._output = brick, setting, emitter, output
        self.calls = Calls(brick, setting, emitter, output.notices)
        self._groupings = _groupings(setting)
        keyed = node.in_flight > 1 and (self._groupings or setting.cache)
        by_request = bool(output.notices) and node.in_flight > 1
        self.backlog = Backlog(node.ordered or node.in_flight == 1, self._keys_of if keyed else None, by_request)
        self.batch_sizes = Histogram.of(SIZES)
        tables = self.calls.form is not None
        self.batcher = (
            Batcher(node, setting.blueprint.endless, shape.aligned, tables, bool(setting.cache))
            if shape.batch
            else None
        )
        self.passing = Passing(brick, node, output)
        # Such a batch waits for nothing, but takes all that has come by then. A sole replica has the next at hand.
        self.batches_requests = bool(output.notices and shape.aligned and node.batch_size)
        self.intake = Intake(setting, self.calls, emitter, output, self.backlog, self.batcher, self.passing)
        self._rate = RateLimit(node.rate, setting.replica, node.replicas) if node.rate else None
        plain = not (shape.batch or node.rate or setting.cache) and node.in_flight == 1
        buffer = output.buffer() if plain else None
        loop = DirectLoop(emitter, output, buffer, shape.is_async) if buffer else None
        self._direct = loop and DirectWay(brick, loop, self.passing, emitter, self.backlog, setting.blame)
        self._running = 0
        self._alone: Work | None = None  # a suspect, beside which no other call may run
        self._ended: deque[tuple[Work, Call, Any]] = deque()  # from other threads
        self._backing_off: list[tuple[float, int, Work, Ended]] = []  # a heap by time; each keeps its slot
        self._held_until = 0.0
        self.call_ended = threading.Event()

    @property
    def has_room(self) -> bool:
        """Whether more packets could begin soon. Until then they are better left to another replica."""
        node, waiting = self._setting.node, self.backlog.waiting
        if self.backlog.is_full(node.in_flight):
            return False
        if self.batcher and self.batches_requests:
            return sum(work.count for work in waiting) < self.batcher.size + (node.most_replicas == 1)
        if self.batcher and waiting:
            return self.batcher.due_at(waiting) > 0
        return not waiting and (node.in_flight > 1 or not (self._running or self.backlog.has_ready))

    @property
    def may_run_straight(self) -> bool:
        return self._direct is not None and not self._setting.node.timeout

    def hold(self, seconds: float) -> None:
        self._held_until = max(self._held_until, self._setting.now() + seconds)

    # Making calls.

    def advance(self, closing: bool) -> None:
        """Do all that can be done now. Where the input is `closing`, no batch waits to fill."""
        self.settle()
        while (
            not self._emitter.own_thread.interrupted
            and (at := self._next_start(closing)) <= self._setting.now()
            and at < math.inf
        ):
            self._brick.set_up()
            if self._goes_directly():
                self._run_directly()
            else:
                self._start_next()
            self.settle()
            if self.batches_requests:
                break

    def run_straight(self, parcel: Parcel) -> None:
        """Accept it, and call the brick for as long as all goes as usual. Nobody may stand in for these calls."""
        self.intake.accept(parcel)
        if (
            self._goes_directly()
            and not self._emitter.own_thread.interrupted
            and self._held_until <= self._setting.now()
        ):
            self._run_directly(watched=False)

    def wait_time(self, closing: bool) -> float:
        """Until `advance` has something to do, unless a packet comes or a call ends first."""
        if self._ended or self.backlog.has_turn:
            return 0.0
        next_try = self._backing_off[0][0] if self._backing_off else math.inf
        return max(0.0, min(self._next_start(closing), next_try) - self._setting.now())

    def settle(self) -> None:
        """Take in the calls that have ended, and pass on every outcome whose turn has come."""
        if self.call_ended.is_set():
            self.call_ended.clear()
        self._emitter.pass_streams_on()
        while self._ended:
            self._end(*self._ended.popleft())
        while self._backing_off and self._backing_off[0][0] <= self._setting.now():
            self._close(*heapq.heappop(self._backing_off)[2:])
        tracer = self._output.tracer
        while outcome := self.backlog.take_next():
            if tracer and tracer.visits:
                with tracer.passing_on(outcome.place, outcome.packets, failed=bool(outcome.letters)):
                    self._emitter.pass_on(outcome)
            else:
                self._emitter.pass_on(outcome)

    @property
    def under_way(self) -> int:
        return self._running - len(self._backing_off) + bool(self._direct and self._direct.work)

    def catch_up_with_direct_loop(self) -> None:
        if self._direct:
            self._direct.catch_up()

    def progress(self) -> int:
        return self.backlog.unfinished - (self._direct.loop.begun if self._direct else 0)

    def _next_start(self, closing: bool) -> float:
        node, backlog = self._setting.node, self.backlog
        if self._running >= node.in_flight or (self._alone and self._running):
            return math.inf
        if self._alone or backlog.has_ready:
            at = 0.0
        elif not backlog.waiting or backlog.is_full(node.in_flight):
            return math.inf
        else:
            at = self.batcher.due_at(backlog.waiting) if self.batcher and not closing else 0.0
        return max(at, self._held_until, self._rate.next_at(self._setting.now()) if self._rate else 0.0)

    def _start_next(self) -> None:
        backlog = self.backlog
        if not (self._alone or backlog.has_ready):
            backlog.open(self._cut(backlog.waiting))
            if not backlog.has_ready:
                return
        work = self._alone or backlog.next_call()
        if ended := self.calls.if_cancelled(work) or self._without_a_call(work):
            self._running += 1
            self._close(work, ended)
        elif not (self._alone and self._running):
            self._call(work)

    def _cut(self, waiting: deque[Work]) -> Work:
        if self.batcher:
            return self.batcher.cut(waiting)
        work = waiting[0].cut(1)
        if not waiting[0].count:
            waiting.popleft()
        return work

    def _without_a_call(self, work: Work) -> Ended | None:
        """A guilty packet, one whose equal has been cached meanwhile, and a batch with a suspect in it."""
        blame, cache = self._setting.blame, self._setting.cache
        if cache and not self.batcher and (kept := cache.get(cache_keys(work.packets))[0]) is not None:
            return Ended([load_outcome(kept, work.place, 1, work.tags)])
        if not (blame and blame.careful) or (at := blame.first_suspect(work.packets)) is None:
            return None
        if work.count > 1:
            ends = sorted({0, at, at + 1, work.count})
            return Ended(again=[work.again(*part) for part in itertools.pairwise(ends)])
        if verdict := blame.verdict(work.packets):
            return self.calls.guilty(work, *verdict)
        self._alone = work
        return None

    def _call(self, work: Work) -> None:
        executor, blame = self._executor, self._setting.blame
        call = self.calls.context_for(work, spills=not isinstance(executor, Threads | Tasks))
        call.streams = wants_stream(call.tag) and self.backlog.is_first(work)
        self._running += 1
        if self.batcher:
            self.batch_sizes.note(work.count)
        if (state := self._brick.state) and self._guards():
            call.savepoint = state.savepoint()
        if self._rate:
            self._rate.note_call(self._setting.now())
        if blame and blame.careful:
            blame.begin(call, work.packets)
        if isinstance(executor, Threads | Tasks):
            run: Any = self.calls.run_async if isinstance(executor, Tasks) else self.calls.run
            if self._setting.node.in_flight == 1 and isinstance(executor, Threads):
                run = partial(copy_context().run, run)  # as on its own thread, where `setup` may have set a precision
            executor.submit(call, partial(run, work, call), partial(self._ended_elsewhere, work, call))
        else:
            self._call_here(work, call, executor)

    def _call_here(self, work: Work, call: Call, alarm: Alarm | None) -> None:
        self._emitter.own_thread.begin(call).inside = True
        try:
            result: Any = alarm.run(partial(self.calls.run, work, call)) if alarm else self.calls.run(work, call)
        except (Exception, SystemExit, TimedOut, Cancelled) as error:
            result = error
        self._emitter.own_thread.leave(call)
        self._note_end(call, result)
        self._end(work, call, result)

    def _ended_elsewhere(self, work: Work, call: Call, result: Any) -> None:
        self._note_end(call, result)
        self._ended.append((work, call, result))
        if not self.call_ended.is_set():
            self.call_ended.set()
            self._output.wake()

    def _note_end(self, call: Call, result: Any) -> None:
        call.open = False
        if (blame := self._setting.blame) and blame.careful:
            blame.end(call, returned=isinstance(result, Ended))

    def _end(self, work: Work, call: Call, result: Ended | BaseException) -> None:
        if call.streams:
            self._emitter.pass_streams_on()
        if isinstance(result, Ended):
            ended = result
            self.calls.settle_failed(work, ended)
            if call.streams:  # its share has shrunk with each result that has left since it returned
                ended.outcomes[0].tags = [call.tag, *work.tags[1:]]
        elif cancelled := self.calls.if_cancelled(work, result):
            ended = cancelled
        else:
            error = self.calls.of_the_packet(result)
            ended = self.calls.raised(work, call, error)
            if (state := self._brick.state) and self._must_undo(call, ended):
                state.undo(call.savepoint)
        if ended.again and (isinstance(result, Ended) or self._setting.node.in_flight > 1):
            self._refuse_state()
        if ended.hold_all:
            self.hold(ended.hold_all)
            self._output.hold_back(ended.hold_all)
        if ended.backoff:
            heapq.heappush(self._backing_off, (self._setting.now() + ended.backoff, work.place, work, ended))
        else:
            self._close(work, ended)

    def _guards(self) -> bool:
        """Whether the next call needs a savepoint."""
        state, node = self._brick.state, self._setting.node
        return bool(state and node.in_flight == 1 and state.guards(bool(self.batcher or node.on_error.retries)))

    def _must_undo(self, call: Call, ended: Ended) -> bool:
        """A single packet that is set aside leaves its changes, as it would in plain Python."""
        return self._setting.node.in_flight == 1 and not call.spilled and bool(self.batcher or ended.again)

    def _refuse_state(self) -> None:
        if self._brick.state and (names := self._brick.state.names()):
            raise RunError(
                f"keeps state ({', '.join(names)}), and a packet that failed beside others is to be tried again. What "
                "it had changed cannot be undone, and would count twice. Keep the state in a brick of its own after "
                "this one; or list it in TRANSIENT, if no result depends on it."
            )

    def _close(self, work: Work, ended: Ended) -> None:
        self._running -= 1
        self._alone = None if self._alone is work else self._alone
        self.backlog.close(work, ended.outcomes, ended.again)

    # The direct loop.

    def _goes_directly(self) -> bool:
        if self._setting.node.timeout:
            blame = self._setting.blame  # after a death, each call is noted by itself, as a hang takes long to repeat
            if (blame and blame.careful) or not (self._direct and isinstance(self._executor, Alarm)):
                return False
        return bool(self._direct and not self._guards() and self._direct.is_open())

    def _run_directly(self, watched: bool = True) -> None:
        assert self._direct
        alarm = self._executor if isinstance(self._executor, Alarm) else None
        if stopped := self._direct.run(alarm, watched):
            self.backlog.open(self._cut(self.backlog.waiting))
            work, (call, error) = self.backlog.next_call(), stopped
            self._running, call.open = self._running + 1, False
            self._end(work, call, error or Ended([Outcome(work.place, 1, call.results, call.letters)]))

    # Parts.

    @cached_property
    def _executor(self) -> Alarm | Threads | Tasks | None:
        """None, like Alarm, is the step's own thread."""
        node, blame = self._setting.node, self._setting.blame
        deadlines = Deadlines(node.timeout, blame.trace if blame else None) if node.timeout else None
        if node.in_flight == 1 and not deadlines:
            return None
        if self._brick.shape.is_async:
            return Tasks(self._brick.instance.loop, deadlines)
        if node.in_flight == 1 and deadlines and threading.current_thread() is threading.main_thread():
            return Alarm(deadlines, lambda: self._emitter.own_thread.call)
        return Threads(deadlines, node.in_flight + LEFT_BEHIND)

    def _keys_of(self, work: Work) -> frozenset[object]:
        """Equal packets count as one key where there is a cache, so that the second finds the first one's results."""
        if partitioner := self._groupings.get(work.parcel.port):
            return frozenset(partitioner.replicas_of(work.packets.encoded()))
        return frozenset(map(hash, work.packets.encoded())) if self._setting.cache else frozenset()


def _groupings(setting: Setting) -> dict[str, Partitioner]:
    """By input port. With so many replicas, each key has one of its own."""
    inputs = setting.blueprint.inputs(setting.node.name)
    return {each.target_port: Partitioner(each.fields, 1 << 31) for each in inputs if each.grouping == "fields"}
