from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.engine.connector.numbering import GAP_CLOSES_AFTER, Numbering
from broker_runtime.engine.wire.numbers import Claim


class Pods:
    """Each is named by a letter for its version, and a digit."""

    def __init__(self, *names):
        self.numbering, self.numbers, self.holders, self.now = Numbering(), {}, {}, 0
        for name in names:
            self.come(name)

    def come(self, name, held=None):
        claim = Claim("count", name, name[0], held)
        self.holders[name] = self.numbering.take(claim, lambda it: self.numbers.update({name: it}), self.now)

    def go(self, name):
        self.numbering.release(self.holders.pop(name), self.now)
        del self.numbers[name]

    def wait(self, seconds=GAP_CLOSES_AFTER + 1):
        self.now += seconds
        self.numbering.close_gaps(self.now)


def test_a_replacement_takes_the_number_of_the_pod_that_went():
    pods = Pods("a1", "a2", "a3")
    pods.go("a2")
    pods.wait(1)
    pods.come("a4")
    pods.wait()

    assert pods.numbers == {"a1": 0, "a4": 1, "a3": 2}


def test_with_no_replacement_the_last_moves_up():
    pods = Pods("a1", "a2", "a3", "a4")
    pods.go("a1")
    pods.go("a3")
    pods.wait()

    assert pods.numbers == {"a4": 0, "a2": 1}


def test_pods_keep_their_numbers_through_a_new_generation_and_a_new_connector():
    pods = Pods("a1", "a2")
    pods.go("a1")
    pods.go("a2")
    pods.come("a2")
    pods.come("a1")
    later = Pods()
    later.come("a2", held=1)
    later.come("a1", held=0)

    assert pods.numbers == later.numbers == {"a1": 0, "a2": 1}


def test_each_pod_of_a_roll_out_succeeds_one_old_pod():
    pods = Pods("a1", "a2", "b1")
    assert pods.numbers["b1"] == 0
    pods.go("a1")
    pods.wait()
    pods.come("b2")

    assert pods.numbers == {"b1": 0, "a2": 1, "b2": 1}


@given(st.lists(st.sampled_from(["wait", *(version + digit for version in "ab" for digit in "1234")])))
def test_no_two_of_a_version_share_a_number_and_none_is_left_out_for_long(events):
    pods = Pods()
    for event in events:
        pods.wait() if event == "wait" else pods.go(event) if event in pods.numbers else pods.come(event)
        assert len({(name[0], number) for name, number in pods.numbers.items()}) == len(pods.numbers)
    pods.wait()

    assert (held := set(pods.numbers.values())) == set(range(len(held)))
