import re
import zipfile
from datetime import date, datetime, time

import openpyxl
import pytest

from broker_runtime.builtin.brokers.xlsx import XlsxBroker
from broker_runtime.errors import RunError
from composer.testing.conformance import BrokerConformance
from tests.broker_runtime.builtin.files.reading import assert_resumes, contents, outcome, packets
from tests.broker_runtime.mapping.declaring import record


def workbook(path, formats=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell, pattern in (formats or {}).items():
            sheet[cell].number_format = pattern
    book.save(path)
    return path


def edited(path, pattern, replacement):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, re.sub(pattern, replacement, content) if "sheet1" in name else content)
    return path


@pytest.fixture
def file(tmp_path):
    return tmp_path / "book.xlsx"


class TestConformance(BrokerConformance):
    plugin = XlsxBroker

    def source(self, rows):
        cells = [["id", "name"], *(list(row.values()) for row in rows)]
        return {"path": str(workbook(self.folder / "a.xlsx", items=cells))}


def test_cells_keep_their_types_and_what_their_format_shows(file):
    row = {"n": 3, "x": 0.1, "ok": True, "code": "007", "zip": 870, "day": date(2024, 1, 2), "none": None}
    row |= {"at": datetime(2024, 1, 2), "clock": time(3, 4), "error": "#DIV/0!"}
    workbook(file, {"E2": "00000"}, items=[list(row), list(row.values())])
    assert packets("xlsx", file) == [row | {"zip": "00870"}]


def test_a_title_a_margin_and_empty_rows_are_passed_over(file):
    rows = [
        [None, "Stock"],
        [],
        [None, "What", "How many"],
        [None, "name", "n", "n"],
        [None, "bolt", 1, 2],
        [],
        [None, "nut", 3],
    ]
    assert packets("xlsx", workbook(file, items=rows)) == [
        {"name": "bolt", "n_1": 1, "n_2": 2},
        {"name": "nut", "n_1": 3, "n_2": None},
    ]


def test_rows_that_do_not_fit_are_set_aside_by_their_number(file):
    rows = [["n"], *([n] for n in range(2500)), ["many"], [5, "a remark"]]
    read, rejected = contents(assert_resumes("xlsx", workbook(file, items=rows), record(n="int")))
    assert len(read) == 2500
    assert [each.where for each in rejected] == ["book.xlsx, row 2502, column n", "book.xlsx, row 2503"]


def test_which_sheet_is_never_guessed(file):
    workbook(file, Blank=[], Orders=[["n"], [1]], Returns=[["n"], [2]])
    assert packets("xlsx", file, sheet="Returns") == [{"n": 2}]
    with pytest.raises(RunError, match=r'has the sheets Orders, Returns\. Set "sheet"'):
        packets("xlsx", file)
    with pytest.raises(RunError, match='Did you mean "Orders"'):
        packets("xlsx", file, sheet="order")


def test_a_first_row_of_data_is_refused_until_header_says(file):
    workbook(file, items=[["bolt", 1], ["nut", 2]])
    with pytest.raises(RunError, match="row 1: this row looks like data"):
        packets("xlsx", file)
    assert packets("xlsx", file, record(name="str", n="int"), header=False)[0] == {"name": "bolt", "n": 1}


def test_a_formula_is_its_stored_result_and_refused_without_one(file):
    workbook(file, items=[["n"], ["=1+2"]])
    with pytest.raises(RunError, match="cell A2: the formula has no stored result"):
        packets("xlsx", file)
    assert packets("xlsx", edited(file, rb"<v ?/>|<v></v>", b"<v>3</v>")) == [{"n": 3}]


def test_a_sheet_that_states_its_size_wrongly_is_read_whole(file):
    edited(workbook(file, items=[["a", "b"], [1, 2], [3, 4]]), rb'<dimension ref="[^"]*"', b'<dimension ref="A1:A1"')
    assert outcome("xlsx", file) == ([{"a": 1, "b": 2}, {"a": 3, "b": 4}], [])


@pytest.mark.parametrize(
    ("content", "message"), [(b"a,b\n", "not an .xlsx workbook"), (b"\xd0\xcf\x11\xe0....", "has a password")]
)
def test_what_is_no_workbook(file, content, message):
    file.write_bytes(content)
    with pytest.raises(RunError, match=message):
        packets("xlsx", file)


@pytest.mark.parametrize("kind", ["csv", "zip"])
def test_other_brokers_point_to_this_one(file, kind):
    with pytest.raises(RunError, match="Use the xlsx broker"):
        packets(kind, workbook(file, items=[["n"]]))
