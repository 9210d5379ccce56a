"""Sampled traces. A sampled packet travels in a frame of its own, which names the span that sent it.

What leaves a member while that packet is being worked on carries the trace further. No other packet is touched.
"""

import logging
import math
import os
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby

from msgspec import Struct

from broker_runtime.data.blueprint import Node
from broker_runtime.data.codec.loads import Load
from broker_runtime.errors import RunError
from broker_runtime.system import otlp
from broker_runtime.system.otlp import Span
from broker_runtime.system.variables import fill, references

MOST_A_SECOND = 10  # traces that one source begins by itself
MOST_BRANCHES = 4  # frames that carry one span further
LAST_WAIT = 2.0

_TRACEPARENT = r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?"
_SET_ASIDE = "A packet was set aside."

Contexts = Sequence[bytes]  # each the ID of a trace, and then that of a span


class Visit(Struct, eq=False):
    """Of one frame's packets to this member."""

    spans: list[Span]
    letters: int  # how many the member had set aside before
    places: range = range(0)  # among all that its step has accepted
    branches: int = 0


def tracer_for(solution: str, node: Node, member: str, collect: Callable[[], None]) -> "Tracer | None":
    """None unless the standard variables name a receiver."""
    own = {name: value for name, value in node.env.items() if name.startswith("OTEL_")}
    if any(default is None and name not in os.environ for name, default in references(own)):
        return None  # the member says so as it sets up
    variables = {**os.environ, **fill(own, os.environ)}
    is_off = variables.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if (
        is_off
        or "otlp" not in (variables.get("OTEL_TRACES_EXPORTER") or "otlp")
        or not otlp.setting(variables, "ENDPOINT")
    ):
        return None
    try:
        resource = {"service.name": solution, "service.instance.id": member}
        return Tracer(node, _sampler(variables), otlp.Exporter(variables, resource), collect)
    except (RunError, OSError) as error:
        logging.warning("There will be no traces: %s", error)
        return None


def _sampler(variables: Mapping[str, str]) -> tuple[float, bool]:
    """The share of packets, and whether a caller's own decision counts."""
    name = variables.get("OTEL_TRACES_SAMPLER") or "parentbased_always_on"
    ratio = variables.get("OTEL_TRACES_SAMPLER_ARG") or "1"
    try:
        share = float({"always_on": "1", "always_off": "0", "traceidratio": ratio}[name.removeprefix("parentbased_")])
    except (KeyError, ValueError):
        share = math.nan
    if not 0 <= share <= 1:
        raise RunError(
            "OTEL_TRACES_SAMPLER must be always_on, always_off or traceidratio, with or without parentbased_ before "
            "it, and OTEL_TRACES_SAMPLER_ARG from 0 to 1."
        )
    return share, name.startswith("parentbased_")


class Tracer:
    def __init__(
        self, node: Node, sampler: tuple[float, bool], exporter: otlp.Exporter, collect: Callable[[], None]
    ) -> None:
        """`collect` sends off what the member has given so far."""
        self.visits: list[Visit] = []
        self._node, self._exporter, self._collect = node, exporter, collect
        self._share, self._heeds_callers = sampler
        self._chance = random.Random(os.urandom(8))  # a brick's own draws must stay as they are
        self._next_at = 0.0
        self._leaving: list[Visit] = []  # those whose results are leaving now
        self._requests: dict[int, Span] | None = None  # in an endpoint, by number

    def departing(self, load: Load, from_source: bool) -> list[tuple[Load, Contexts]]:
        """In its order. A source sends a sampled packet apart; a table stays whole, as it is also taken whole."""
        if self._leaving or not from_source or self._requests is not None or not self._takes_one_of(load.packets):
            return [(load, self._carried())]
        self._exporter.add(span := self._span(otlp.PRODUCER, packets=load.packets if load.columnar else 1))
        if load.columnar or load.packets == 1:
            return [(load, [span.context])]
        rows, tags = load.rows(), load.tags
        return [(Load.of_rows(rows[:1], tags[:1]), [span.context]), (Load.of_rows(rows[1:], tags[1:]), ())]

    # In an endpoint.

    def serve_requests(self) -> None:
        self._requests = {}

    def begin_request(self, number: int, traceparent: str) -> None:
        assert self._requests is not None
        caller = re.fullmatch(_TRACEPARENT, traceparent.strip())
        if int(caller[3], 16) & 1 if caller and self._heeds_callers else self._takes_one_of(1):
            self._requests[number] = self._span(otlp.SERVER, bytes.fromhex(caller[1] + caller[2]) if caller else b"")

    def apart(self, taken: dict[int, bytes]) -> Iterator[dict[int, bytes]]:
        """The requests in their order, and each sampled one by itself."""
        for span, run in groupby(taken.items(), lambda it: (self._requests or {}).get(it[0])):
            self._leaving = [Visit([span], 0)] if span else []
            yield dict(run)
        self._leaving = []

    def end_request(self, number: int, error: str = "") -> None:
        if self._requests and (span := self._requests.pop(number, None)):
            span.error = error
            self._exporter.add(span)

    # In a member with inputs.

    def arrive(self, parents: Contexts, packets: int, letters: int, alone: bool) -> Visit:
        """`alone` says that the member works on nothing else until these packets are gone."""
        visit = Visit([self._span(otlp.CONSUMER, parent, packets) for parent in parents], letters)
        self.visits.append(visit)
        if alone:
            self._let_leave([visit])
        return visit

    @contextmanager
    def passing_on(self, place: int, packets: int, failed: bool) -> Iterator[None]:
        """Around the results of one call, in a brick that has several packets at once."""
        own = [it for it in self.visits if it.places.start < place + packets and place < it.places.stop]
        if not own or self._leaving:
            yield
            return
        self._let_leave(own)
        yield
        self._let_leave([])
        for visit in own:
            for span in visit.spans if failed else ():
                span.error = _SET_ASIDE
            if len(visit.places) <= packets:
                self._end(visit)

    def note_passed(self, passed: int, letters: int) -> None:
        for visit in [it for it in self.visits if not it.places or it.places.stop <= passed]:
            if visit in self._leaving:
                self._let_leave([])
                for span in visit.spans if letters > visit.letters else ():
                    span.error = _SET_ASIDE
            self._end(visit)

    def close(self) -> None:
        self._exporter.flush(LAST_WAIT)

    def _carried(self) -> Contexts:
        for visit in self._leaving:
            visit.branches += 1
        return [span.context for it in self._leaving if it.branches <= MOST_BRANCHES for span in it.spans]

    def _let_leave(self, visits: list[Visit]) -> None:
        self._collect()
        self._leaving = visits

    def _end(self, visit: Visit) -> None:
        self.visits.remove(visit)
        for span in visit.spans:
            self._exporter.add(span)

    def _takes_one_of(self, packets: int) -> bool:
        now = time.monotonic()
        if now < self._next_at or self._chance.random() >= 1 - (1 - self._share) ** packets:
            return False
        self._next_at = now + 1 / MOST_A_SECOND
        return True

    def _span(self, kind: int, parent: bytes = b"", packets: int = 1) -> Span:
        node, new = self._node, self._chance.randbytes
        attributes: dict[str, str | int] = {"composer.uses": node.uses, "composer.packets": packets}
        return Span(parent[:16] or new(16), new(8), parent[16:], node.name, kind, attributes)
