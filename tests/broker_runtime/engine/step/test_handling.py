"""What is proved from a brick's text, and above all what is not."""

import ast
import importlib.util
import sys
import warnings
from contextlib import suppress
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broker_runtime.data.codec.packets import decode
from broker_runtime.data.codec.referred import Referred, fields_if_flat, is_flat
from broker_runtime.engine.step.handling import handling_in, handling_of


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


@pytest.mark.parametrize(
    ("value", "is_sure", "is_sure_of_flat"),
    [
        ("1.5", True, True),
        ("float(f(row['b'])) * 1.8 + 32", True, True),
        ("f's{len(row[0]) % 100}'", True, True),
        ("not row['b']", True, True),
        ("row['b']", False, True),
        ("row['b'] * 1.8 if row['c'] > 1 else None", False, True),
        *((value, False, False) for value in ("row['b'] * 2", "row['b'] % 1.5", "2 ** 0.5", "f'{row[0]}'", "row['a']")),
        *((value, False, False) for value in ("f'{1:c}'", "'\\ud800'", "[1]", "f(1)", "max(1, row[0])", "OUTER")),
    ],
)
def test_a_field_needs_no_test_where_its_text_can_only_give_a_flat_value(handling, value, is_sure, is_sure_of_flat):
    found = handling(f"row['a'] = {value}; return row")
    assert (not found.doubts, not found.doubts_of_flat) == (is_sure, is_sure_of_flat)


@pytest.mark.parametrize(
    "before",
    [
        "n = 1; n = f()",
        "n = 1; n += f()",
        "n = 1; n, m = f()",
        "global n; n = 1",
        "n = 1; import os as n",
        "n = 1; f(n := [])",
        "for n in f(): pass",
        "range = f; n = 0; for n in range(3): pass",
        "from os import getenv as len; n = len('a')",
        "def inner(): n = 1",
        "n = 1; row['a'] = f()",
    ],
)
def test_a_name_counts_only_if_all_that_binds_it_is_sure(handling, before):
    assert handling(f"{before}; row['a'] = n; return row").doubts_of_flat == {"a"}


FLAT = st.sampled_from([None, True, 3, -2.5, 2**70, "%s", "é" * 3000, b"a", Decimal(2), date(2020, 1, 2)])
EXPRESSIONS = st.recursive(
    st.sampled_from(["row['x']", "row['y']", "2", "0.5", "-3", "'a'", "None"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from([*"+-*/%<", "//", "or", "if row['x'] else"]), inner)
        | st.builds("({}({}))".format, st.sampled_from(["-", "not ", "float", "len", "abs", "round", "str"]), inner)
        | st.builds(lambda it: f'f"a{{{it}}}"' if '"' not in it else it, inner)
    ),
    max_leaves=4,
)


@settings(max_examples=600)
@given(EXPRESSIONS, FLAT, FLAT)
def test_what_is_taken_for_flat_is_flat(expression, x, y):
    [function] = ast.parse(f"def process(row): return {{'a': {expression}}}").body
    if not handling_in(function, takes_packet=True, is_method=False).doubts_of_flat:
        with suppress(ArithmeticError, TypeError, ValueError), warnings.catch_warnings(action="ignore"):
            value = eval(expression, {"row": {"x": x, "y": y}})
            assert is_flat(value) or value is x or value is y
