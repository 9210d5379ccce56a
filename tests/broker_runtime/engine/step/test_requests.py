from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.engine.step.requests import Turns


@given(st.lists(st.integers(0, 3), min_size=1, max_size=12), st.randoms())
def test_results_wait_for_the_earlier_ones_of_their_own_request_and_for_no_other(requests, random):
    turns, places = Turns(), list(range(len(requests)))
    turns.note(places, [(request, 2) for request in requests])
    finished = set()
    for place in random.sample(places, len(places)):
        turns.finish(range(place, place + 1))
        finished.add(place)
        may_leave = {it for it in finished if all(n in finished for n in range(it) if requests[n] == requests[it])}
        assert sorted(turns.due) == sorted(may_leave)
    assert sorted(turns.due, key=requests.__getitem__) == sorted(places, key=requests.__getitem__)
