"""A block that is read into Arrow arrays has the values that it would have as Python's."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from broker_runtime.builtin.files import csv_rows, text
from broker_runtime.data.codec.columns import to_rows
from broker_runtime.data.codec.loads import has_arrow
from tests.broker_runtime.builtin.files.reading import chunks

PLAIN = {
    "n": st.integers(-(10**18) + 1, 10**18 - 1).map(str),
    "x": st.floats(-1e9, 1e9).map(repr) | st.decimals(-99, 99, places=2).map(str),
    "s": st.sampled_from(["a", "é b", "NA", "007", '"a,""b"""', "名"]),
}
ODD = st.sampled_from(
    ["", " ", '""', '"7"', "007", "-0", "-0.0", "+1", "1e3", "1.", "NA", " 1", "9" * 19, "1" * 16, "true",
     "0.12345678901234567", "0.1000000000000000055", 'a"b', '"a"b', '"a\nb"', "\xa0", "\u3000", "\ufeffa", "\0",
     "1,2", "s"]
)  # fmt: skip
TAME = {"n": "1", "x": "1.5", "s": "word"}


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 60)
    monkeypatch.setattr(csv_rows, "ARRAY_SCALE", 1)


def outcome(path, form):
    read = chunks("csv", path, form=form, header=True, delimiter=",")
    rows = [row for chunk in read for row in to_rows(chunk.packets)]
    return repr(rows), [(each.payload, each.where) for chunk in read for each in chunk.rejected], read


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(st.data(), st.lists(st.sampled_from("nxs"), min_size=1, unique=True), st.sampled_from(["\n", "\r\n"]))
def test_arrays_and_values_agree(tmp_path, data, names, end):
    rows = [[data.draw(PLAIN[name]) for name in names] for _ in range(4)]
    rows[data.draw(st.integers(0, 3))][data.draw(st.integers(0, len(names) - 1))] = data.draw(ODD)
    tame = [[TAME[name] for name in names]] * 330
    path = tmp_path / "rows.csv"
    path.write_text("".join(",".join(row) + end for row in [names, *tame, *rows, *tame[:9]]), newline="")
    as_arrays = outcome(path, "arrow")
    assert as_arrays[:2] == outcome(path, "values")[:2]
    assert any(has_arrow(chunk.packets) for chunk in as_arrays[2] if chunk.packets)
