"""What is proved from a brick's text, and above all what is not."""

import importlib.util
import sys

import pytest

from broker_runtime.data.codec.packets import decode
from broker_runtime.data.codec.referred import Referred, fields_if_flat, is_flat
from broker_runtime.engine.step.handling import handling_of


@pytest.fixture
def handling(tmp_path, monkeypatch):
    def read(body, parameters="row"):
        file = tmp_path / "proved.py"
        file.write_text(f"def process({parameters}):\n" + "".join(f"    {line}\n" for line in body.split("; ")))
        spec = importlib.util.spec_from_file_location("proved", file)
        monkeypatch.setitem(sys.modules, "proved", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return handling_of(module.process, takes_packet=bool(parameters))

    return read


@pytest.mark.parametrize(
    ("body", "changes", "sets"),
    [
        ("return row if row['a'] else None", "", ""),
        ("row['b'] = f(row['a'], row.get('c')); return row", "b", "b"),
        ("row['a'] += 1; if 'c' in row: return; return row", "a", "a"),
        ("return {**row, 'a': 1}", "", "a"),
        ("return row | {'a': 1}", "", "a"),
        ("out = {'a': row['a']}; out['b'] = 2; return out", "", "ab"),
    ],
)
def test_a_brick_that_keeps_its_dicts_to_itself(handling, body, changes, sets):
    found = handling(body)
    assert (found.borrows, found.gives_own, found.changes, found.sets) == (True, True, {*changes}, {*sets})


@pytest.mark.parametrize(
    "body",
    [
        "KEPT.append(row)",
        "other = row",
        "row.pop('a')",
        "del row['a']",
        "row[name] = 1",
        "row |= {'a': 1}",
        "row = KEPT",
        "for row in KEPT: pass",
        "import os as row",
        "later = lambda: row['a']",
        "later = (row['a'] for _ in 'a')",
        "getter = row.get",
        "row['self'] = row",
        "KEPT.append({'row': row})",
        "KEPT.append(row if x else None)",
        "KEPT.update(locals())",
        "x = row in KEPT",
    ],
)
def test_a_brick_that_may_keep_or_change_its_packet_neither_borrows_nor_passes_it_on(handling, body):
    found = handling(f"{body}; return row")
    assert not found.borrows
    assert not found.gives_own


@pytest.mark.parametrize(
    "body",
    [
        "return KEPT",
        "return f(row['a'])",
        "return row, 'port'",
        "return {name: 1}",
        "return {**KEPT}",
        "global out; out = {'a': 1}; return out",
        "out = KEPT = {'a': 1}; return out",
        "out = {'a': 1}; KEPT.append(out); return out",
        "out = {'a': 1}; out[name] = []; return out",
        "out = {'a': 1}; for out in KEPT: pass; return out",
        "yield {'a': 1}",
    ],
)
def test_a_result_that_another_may_hold_is_not_its_own(handling, body):
    assert not handling(body).gives_own


@pytest.mark.parametrize(
    ("body", "is_own"), [("yield {'a': 1}", True), ("out = {'a': 1}; yield out", False), ("yield from KEPT", False)]
)
def test_an_inlet_must_have_no_name_for_what_it_yields(handling, body, is_own):
    assert handling(body, parameters="").gives_own is is_own


def test_lent_packets_can_be_had_again_as_they_came():
    referred = Referred([{"a": 1}, {"b": 2}], frozenset("ab"), 10)
    for packet in referred.lend():
        packet["c"] = []
    assert referred.copies() == list(map(decode, referred)) == [{"a": 1}, {"b": 2}]
    assert referred[1:].copies() == [decode(referred[-1])] == [{"b": 2}]


def test_only_what_the_codec_leaves_as_it_is_is_flat():
    assert all(map(is_flat, [None, True, 2**70, 0.5, "é", b"a"]))
    assert not any(map(is_flat, [(1,), [], bytearray(), "\ud800", "a" * 5000, type("Text", (str,), {})()]))
    assert fields_if_flat([{"a": 1}, {"b": "c"}]) == {"a", "b"}
    assert [fields_if_flat([{"a": 1}, odd]) for odd in ({"a": []}, {1: 2}, 3)] == [None] * 3
