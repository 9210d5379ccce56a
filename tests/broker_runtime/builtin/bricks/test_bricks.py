"""The join, the splitter, the collator and the mapper."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.errors import RunError
from tests.broker_runtime.builtin.bricks.bench import Bench

TIMES = {"times": {"left": "at", "right": "at"}}


@given(st.lists(st.tuples(st.sampled_from(["left", "right"]), st.integers(0, 2), st.integers(0, 6)), max_size=30))
def test_a_timed_join_equals_a_direct_one_and_holds_only_what_can_still_match(steps):
    bench, sides = Bench("join", TIMES, key="k", within=4, how="left"), {"left": [], "right": []}
    watermark = -math.inf
    for number, (side, key, delay) in enumerate(steps):
        sides[side].append({"k": key, "at": 2 * number - delay, side: number})
        sent = len(bench.results)
        bench.feed(sides[side][-1], port=side).watermark(2 * number - 6)
        assert all(result["at"] >= watermark - bench.brick.watermark_lag for result in bench.results[sent:])
        watermark = 2 * number - 6
        assert bench.held[1] <= 6
        if number % 7 == 0:
            bench.crash(number % 4 + 1)
    expected = []
    for left in sides["left"]:
        partners = [it["right"] for it in sides["right"] if it["k"] == left["k"] and abs(it["at"] - left["at"]) <= 4]
        expected += [(left["left"], right) for right in partners or [None]]
    assert sorted((result["left"], result.get("right")) for result in bench.finish()) == sorted(expected)


def test_an_outer_join_fills_the_gaps_and_keeps_both_of_two_fields_with_one_name():
    bench = Bench("join", key="id", right_key="ref", how="outer")
    bench.feed({"id": 1, "v": "a"}, {"id": None, "v": "b"}, port="left")
    bench.feed({"ref": 1, "v": "x"}, {"ref": None, "v": "y"}, {"ref": 3, "v": "z"}, port="right")
    assert bench.finish() == [
        {"id": 1, "v": "a", "v_right": "x"},
        {"id": None, "v": "b", "v_right": None},
        {"id": None, "v": None, "v_right": "y"},
        {"id": 3, "v": None, "v_right": "z"},
    ]
    assert len(bench.ports["unmatched"]) == 3


def test_a_join_with_reference_data_holds_nothing_else():
    bench = Bench("join", {"reference": True}, key="k", max_held=1).feed({"k": 1, "name": "one"}, port="right")
    bench.feed({"k": 1}, {"k": 2}, {"k": 1}, port="left")
    assert (bench.results, bench.ports["unmatched"]) == ([{"k": 1, "name": "one"}] * 2, [{"k": 2}])
    with pytest.raises(RunError, match="holds more than 1 packets"):
        bench.feed({"k": 2}, port="right")


@pytest.mark.parametrize("key", ["k", ["same", "k"]])
def test_a_join_sets_aside_a_number_whose_partner_is_text(key):
    bench = Bench("join", {"reference": True}, key=key, how="left").feed({"same": 0, "k": "7"}, port="right")
    with pytest.raises(ValueError, match="Its key has 7, but the right input has '7'"):
        bench.feed({"same": 0, "k": 8}, {"same": 0, "k": 7}, port="left")
    assert [result["k"] for result in bench.results] == [8]


def test_a_splitter_copies_or_picks_fields():
    bench = Bench("splitter", {"outputs": ["x", "y"]}, fields={"x": ["a"]}).feed({"a": 1, "b": 2}, {"b": 3})
    assert (bench.ports, bench.causes) == ({"x": [{"a": 1}], "y": [{"a": 1, "b": 2}]}, ['The field "a" is missing.'])


def test_a_splitter_routes_by_a_field_and_loses_nothing():
    packets = [{"to": "x"}, {"to": True}, {"to": "z"}]
    bench = Bench("splitter", {"outputs": ["x", "true", "A"]}, by="to").feed(*packets)
    assert bench.ports == {"x": packets[:1], "true": packets[1:2], "A": packets[2:]}
    assert len(Bench("splitter", {"outputs": ["x"]}, by="to").feed(*packets).causes) == 2


@pytest.mark.parametrize(
    ("options", "collated"),
    [
        ({}, {"id": 1, "p": 1, "q": 2}),
        ({"into": "all"}, {"id": 1, "all": [{"id": 1, "p": 1}, {"id": 1, "q": 2}]}),
        ({"fields": {"score": "b.q"}}, {"id": 1, "score": 2}),
    ],
)
def test_a_collator_waits_for_each_input(options, collated):
    bench = Bench("collator", {"inputs": ["a", "b"], "outputs": ["A"]}, key="id", **options)
    bench.feed({"id": 2, "q": 0}, {"id": 1, "q": 2}, port="b").crash()
    assert bench.feed({"id": 1, "p": 1}, port="a").finish() == [collated]
    assert [cause.partition(" To handle")[0] for cause in bench.causes] == ["No packet from a came to go with it."]


def test_a_collator_never_chooses_between_two_values_unasked():
    bench = Bench("collator", {"inputs": ["a", "b"]}).feed({"v": 1}, {"v": math.nan}, port="a")
    assert len(bench.feed({"v": 2}, {"v": math.nan}, port="b").finish()) == 1
    assert bench.causes == ['Its inputs differ in "v". Choose with "fields": {"v": "b.v"}.']


def test_an_endless_collator_gives_up_its_oldest_packets():
    bench = Bench("collator", {"inputs": ["a", "b"], "endless": True}, key="id", max_held=2)
    assert bench.feed(*({"id": n} for n in range(4)), port="a").ports["unmatched"] == [{"id": 0}, {"id": 1}]


def test_a_mapper_swaps_nests_and_lifts_fields():
    bench = Bench("mapper", mapping={"a": "b", "b": "a", "at.x": "c", "old_x": "at.x"})
    assert bench.feed({"a": 1, "b": 2, "c": 3, "d": 4, "at": {"x": 5, "y": 6}}).results == [
        {"a": 2, "b": 1, "d": 4, "at": {"x": 3, "y": 6}, "old_x": 5}
    ]
