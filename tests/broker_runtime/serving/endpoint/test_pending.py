from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.builtin.brokers.endpoint import EndpointSettings
from broker_runtime.data.codec.packets import encode
from broker_runtime.serving.endpoint import admission
from broker_runtime.serving.endpoint import pending as module
from broker_runtime.serving.endpoint.numbering import numbers_of
from broker_runtime.serving.endpoint.pending import PendingRequests
from broker_runtime.serving.endpoint.refusal import Refusal
from tests.broker_runtime.serving.endpoint.calling import Listener

# What becomes of a packet: a reply, nothing, or more packets.
FATES = st.recursive(st.none() | st.integers(), lambda inner: st.lists(inner, min_size=1, max_size=4))


def waiting(**settings):
    loop = SimpleNamespace(call_soon=lambda call: call())
    return PendingRequests(EndpointSettings(**settings), numbers_of(0), loop, lambda *_: None)


def ends_of(fate, divisor=1):
    if not isinstance(fate, list):
        return [(divisor, fate)]
    return [end for each in fate for end in ends_of(each, divisor * len(fate))]


@given(FATES, st.randoms(), st.integers(0, 20))
def test_the_answer_comes_with_the_last_share_in_any_order_and_after_any_crash(fate, random, before_crash):
    ends = ends_of(fate)
    random.shuffle(ends)

    pending, caller = waiting(), Listener()
    number = pending.submit(encode("request"), caller)
    shares = [(number, divisor, None if reply is None else encode(reply)) for divisor, reply in ends]
    pending.settle("first", shares[1 : 1 + before_crash])
    for share in shares:
        assert caller.outcome is None
        pending.settle("second", [share])
    assert caller.outcome == [reply for _, reply in ends if reply is not None]


@given(st.text("ab", max_size=5), st.text("ab", max_size=5), st.text("ab", max_size=5))
def test_after_crashes_a_stream_is_that_of_the_last_run_or_ends_with_an_error(first, second, last):
    pending, caller = waiting(), Listener()
    number = pending.submit(encode("request"), caller, streams=True)
    for generation, tokens in enumerate((first, second, last)):
        pending.settle(str(generation), [(number, (n + 1) * (n + 2), encode(it)) for n, it in enumerate(tokens)])
    pending.settle("2", [(number, len(last) + 1, None)])

    read = "".join(caller.streamed)
    assert (caller.outcome, read) == ([], last) or (caller.outcome == 500 and read in (first, second))
    assert (caller.outcome == []) >= (last.startswith(first) and last.startswith(second))


def test_under_overload_refusals_are_at_once_and_the_wait_stays_level(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(module, "monotonic", lambda: now[0])
    monkeypatch.setattr(admission, "time", SimpleNamespace(monotonic=lambda: now[0]))
    pending, came, waits, refused = waiting(max_wait=1), {}, [], 0
    for _ in range(300):  # three requests come in the time that one takes
        for _ in range(3):
            try:
                came[pending.submit(b"\x01", Listener())] = now[0]
            except Refusal as refusal:
                refused += refusal.status == 503
        now[0] += 0.1
        [number] = pending.take(1)
        pending.settle("", [(number, 1, b"\x01")])
        waits.append(now[0] - came[number])
    assert refused == pytest.approx(600, abs=15)
    assert waits[50:] == pytest.approx([1.05] * 250, abs=0.11)
