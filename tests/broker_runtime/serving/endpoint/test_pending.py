import asyncio

from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.builtin.brokers.endpoint import EndpointSettings
from broker_runtime.data.codec.packets import encode
from broker_runtime.serving.endpoint.pending import PendingRequests

# What becomes of a packet: a reply, nothing, or more packets.
FATES = st.recursive(st.none() | st.integers(), lambda inner: st.lists(inner, min_size=1, max_size=4))


def ends_of(fate, divisor=1):
    if not isinstance(fate, list):
        return [(divisor, fate)]
    return [end for each in fate for end in ends_of(each, divisor * len(fate))]


@given(FATES, st.randoms(), st.integers(0, 20))
def test_the_answer_comes_with_the_last_share_in_any_order_and_after_any_crash(fate, random, before_crash):
    ends = ends_of(fate)
    random.shuffle(ends)

    async def serve():
        pending = PendingRequests(EndpointSettings(), 0, 1)
        answer = asyncio.create_task(pending.ask(encode("request")))
        await asyncio.sleep(0)
        [number] = pending.take()
        shares = [(number, divisor, None if reply is None else encode(reply)) for divisor, reply in ends]
        pending.settle("first", shares[1 : 1 + before_crash])
        for share in shares:
            await asyncio.sleep(0)
            assert not answer.done()
            pending.settle("second", [share])
        return await answer

    assert asyncio.run(serve()) == [reply for _, reply in ends if reply is not None]
