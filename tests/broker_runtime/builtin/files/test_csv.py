import csv
import gzip
import io
import json
from datetime import date
from decimal import Decimal
from unittest import mock

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.api.types import ANY
from broker_runtime.errors import RunError
from tests.broker_runtime.builtin.files.reading import assert_resumes, broker, outcome, packets
from tests.broker_runtime.mapping.declaring import record

DAY = record(day="date", city="str", high="float")
CLEAN = "day,city,high\n2024-01-05,Zürich,1.5\n2024-02-13,Oslo,-20.25\n"
DAYS = [
    {"day": date(2024, 1, 5), "city": "Zürich", "high": 1.5},
    {"day": date(2024, 2, 13), "city": "Oslo", "high": -20.25},
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "days.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "days.csv"

    return save


LAYOUTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "semicolons and decimal commas": GERMAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "title": "Weather\n" + CLEAN,
    "title with a comma": "Weather, by city\n" + CLEAN,
    "title with two commas": "Weather, by city, daily\n\n" + CLEAN,
    "title over semicolons": "Weather, by city\n" + GERMAN,
    "title from Excel": "Weather,,\nExported:,2024-03-01,\n,,\n" + CLEAN,
    "comments": "# made by a script\n# units: C, mm, km\n" + CLEAN,
    "empty rows": "\n\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "Excel's rows of formatted cells": CLEAN + ",,\r\n" * 70_000,
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "delimiter after each row of data": CLEAN.replace("5\n", "5,\n"),
    "delimiter after the header": CLEAN.replace("high", "high,"),
    "Excel's hint": "sep=;\r\n" + GERMAN,
    "Excel's Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "all quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "joined files": CLEAN.replace("2024-02", "day,city,high\n2024-02"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_as_people_save_it(saved, layout):
    assert packets("csv", saved(LAYOUTS[layout]), DAY) == DAYS
    assert packets("csv", saved(LAYOUTS[layout])) == [{**day, "day": str(day["day"])} for day in DAYS]


def test_csv_spectrum_in_every_layout(samples, saved):
    files = sorted(samples.glob("csv-spectrum/*/csvs/*.csv"))
    assert len(files) >= 11
    for file in files:
        expected = json.loads((file.parent.parent / "json" / f"{file.stem}.json").read_bytes())
        takes = record(**dict.fromkeys(expected[0], "str"))
        content = file.read_bytes()
        if "crlf" in file.name and b"\r" not in content:  # git stores these with LF, and adds the CR on checkout
            content = content.replace(b"\n", b"\r\n")
        assert packets("csv", saved(content), takes) == expected, file.name
        check_every_layout(saved, expected)


@pytest.mark.parametrize("cell", ["plain", "", "Town, Country", 'say "hi"', '{"a": [1]}', "two\nlines", "a\r\nb", "ʤ"])
def test_awkward_cells_in_every_layout(saved, cell):
    check_every_layout(saved, [{"a": "1", "b": cell, "c": "08123"}, {"a": "2", "b": "x", "c": cell}])


def check_every_layout(saved, expected):
    takes = record(**dict.fromkeys(expected[0], "str"))
    for delimiter in ",;\t":
        for start in ("", "\ufeff", "My report\r\n", "My report, 2024\r\n\r\n"):
            text = io.StringIO(newline="")
            csv.writer(text, delimiter=delimiter).writerows([expected[0], [], *map(dict.values, expected), []])
            assert packets("csv", saved(start + text.getvalue()), takes) == expected, (delimiter, start)


@pytest.mark.parametrize("text", ["x" * 2**20, 'a,"b"\n' * 2**18], ids=["plain", "quoted"])
def test_a_field_of_a_megabyte(saved, text):
    cell = '"' + text.replace('"', '""') + '"' if "," in text else text
    assert packets("csv", saved(f"id;text\n1;{cell}\n2;end\n")) == [{"id": 1, "text": text}, {"id": 2, "text": "end"}]


def test_untyped_columns_become_numbers_only_where_nothing_is_lost(saved):
    file = saved(
        "zip,n,x,ok,note,code\n0870,1,1,true,,12\n2000,,2.50,FALSE,NA,A7\n3000,9007199254740993,3,true,ok,13\n"
    )
    assert repr([list(row.values()) for row in packets("csv", file)]) == repr(
        [
            ["0870", 1, 1.0, True, "", "12"],
            ["2000", None, 2.5, False, "NA", "A7"],
            ["3000", 2**53 + 1, 3.0, True, "ok", "13"],
        ]
    )


def test_a_stray_word_leaves_the_other_numbers_alone(saved):
    assert [row["n"] for row in packets("csv", saved("n\n1\nunknown\n3\n"))] == [1, "unknown", 3]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("x\n1,5\n2,25\n", [{"x": 1.5}, {"x": 2.25}]),
        ("name\nAnn\nLee; Jo\nBo\n", [{"name": "Ann"}, {"name": "Lee; Jo"}, {"name": "Bo"}]),
        ('a,b\n"1,2",x\n"3,4,5",y\n', [{"a": "1,2", "b": "x"}, {"a": "3,4,5", "b": "y"}]),
        ("a,b\nx;y;z,1\np;q;r,2\n", [{"a": "x;y;z", "b": 1}, {"a": "p;q;r", "b": 2}]),
        ("a,a,\n1,2,3\n", [{"a_1": 1, "a_2": 2, "column_3": 3}]),
        (",value\n0,1.5\n", [{"column_1": 0, "value": 1.5}]),
        ("from,to\nfrom,to\n", [{"from": "from", "to": "to"}]),
        ("a,b\n", []),
    ],
)
def test_awkward_tables(saved, text, rows):
    assert packets("csv", saved(text)) == rows


def test_a_file_without_a_header(saved):
    file = saved(CLEAN.partition("\n")[2])
    with pytest.raises(RunError, match=r'days.csv:1: this row looks like data.*set "header" to false'):
        packets("csv", file)
    assert packets("csv", file, DAY, header=False) == DAYS
    assert packets("csv", file, record(high="float"), {"high": 3}, header=False) == [{"high": 1.5}, {"high": -20.25}]


def test_a_header_of_years(saved):
    file = saved("land,2023\nNO,1\n")
    assert packets("csv", file, header=True) == [{"land": "NO", "2023": 1}]
    assert packets("csv", file, record(land="str", n="int"), {"n": "2023"}) == [{"land": "NO", "n": 1}]


def test_stated_settings_win(saved):
    file = saved("a b c\nx y z\nid:text\n1:'a:b'\n")
    assert packets("csv", file, skip_rows=2, delimiter=":", quote="'") == [{"id": 1, "text": "a:b"}]
    assert packets("csv", saved('id\ttext\n1\t"a\n'), quote="") == [{"id": 1, "text": '"a'}]


@pytest.mark.parametrize("setting", [{"delimiter": "ab"}, {"encoding": "latin-99"}, {"date_format": "DD/MM/YYYY"}])
def test_unusable_settings(setting):
    with pytest.raises(msgspec.ValidationError, match=r"such as|like"):
        broker("csv", "days.csv", **setting)


@pytest.mark.parametrize(
    ("text", "takes", "message", "setting", "value"),
    [
        ("x;y\n1.234;a\n", record(x="decimal"), "may be 1.234 or 1234", {"decimal": ","}, Decimal(1234)),
        ("x;y\n1,234;a\n", ANY, 'Set "decimal"', {"decimal": ","}, 1.234),
        ('x,y\n"1,234",a\n', record(x="int"), 'Set "decimal"', {"decimal": "."}, 1234),
        (
            "x\n01/02/2024\n",
            record(x="date"),
            '"%d/%m/%Y" or "%m/%d/%Y"',
            {"date_format": "%d/%m/%Y"},
            date(2024, 2, 1),
        ),
    ],
)
def test_an_ambiguous_column_is_refused_before_anything_is_read(saved, text, takes, message, setting, value):
    with pytest.raises(RunError, match=r"^days\.csv:2, column x: ") as error:
        broker("csv", saved(text), takes).describe()
    assert message in str(error.value)
    assert packets("csv", saved(text), takes, **setting)[0]["x"] == value


def test_other_values_settle_an_ambiguous_one(saved):
    assert packets("csv", saved("x;y\n1.234;0,5\n")) == [{"x": 1234, "y": 0.5}]
    late = "x\n" + "01/02/2024\n" * 30_000 + "13/02/2024\n"
    assert packets("csv", saved(late), record(x="date"))[0] == {"x": date(2024, 2, 1)}


def test_a_column_that_never_fits_is_refused(saved):
    with pytest.raises(RunError, match=r'"rain" is not a number. None of the first 20 values suits high \(float\)'):
        broker("csv", saved("high\n" + "rain\n" * 20), record(high="float")).describe()


def test_bad_rows_are_set_aside_with_their_places(saved):
    text = 'id,text\n1,"two\nlines"\nx,a\n3\n4,b,c\n5,"a"b\n6,"never closed\n7,d\n'
    rows, rejected = outcome("csv", saved(text), record(id="int", text="str"))
    assert [row["id"] for row in rows] == [1, 7]
    assert sorted((each.where, each.payload) for each in rejected) == [
        ("days.csv:4, column id", {"id": "x", "text": "a"}),
        ("days.csv:5", "3"),
        ("days.csv:6", "4,b,c"),
        ("days.csv:7", '5,"a"b'),
        ("days.csv:8", '6,"never closed'),
    ]


def test_another_encoding_names_the_setting(saved):
    file = saved(CLEAN.encode("cp1252"))
    with pytest.raises(RunError, match=r'days.csv:2: the byte 0xFC .* set "encoding"'):
        packets("csv", file)
    assert packets("csv", file, DAY, encoding="cp1252") == DAYS


def test_a_stray_byte_far_down_costs_only_its_row(saved):
    rows, [rejected] = outcome("csv", saved(b"a,b\n" + b"1,some text\n" * 20_000 + b"2,\xfc\n3,x\n"))
    assert (len(rows), rejected.where, rejected.payload) == (20_001, "days.csv:20002", "2,\\xfc")


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"PK\x03\x04....", "a zip archive. Use the zip broker"), (gzip.compress(b"a"), "End its name with .gz")],
    ids=["zip", "gzip"],
)
def test_a_file_of_another_format(saved, content, message):
    with pytest.raises(RunError, match=message):
        packets("csv", saved(content))


def test_a_line_past_the_limit(saved):
    with pytest.raises(RunError, match=r"days.csv:3: a record is larger than the limit of 32 MB"):
        packets("csv", saved(b"a,b\n1,2\n" + b"x" * (33 << 20)))


CELLS = st.text('a1,"\r\n é', max_size=4)


@given(
    st.lists(st.tuples(CELLS, CELLS), max_size=12),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(4, 30),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_the_csv_module_writes_is_read_back_and_resumed_anywhere(tmp_path_factory, rows, ending, block, encoding):
    file = tmp_path_factory.getbasetemp() / "written.csv.gz"
    lines = []
    for row in [("n", "a", "b"), *((number, *row) for number, row in enumerate(rows))]:
        csv.writer(text := io.StringIO()).writerow(row)
        lines.append(text.getvalue().removesuffix("\r\n") + ending)
    file.write_bytes(gzip.compress("".join(lines).encode(encoding)))
    arguments = "csv", file, record(a="str", b="str")
    with mock.patch("broker_runtime.builtin.files.text.BLOCK", block):
        assert packets(*arguments) == [{"a": a, "b": b} for a, b in rows]
        assert_resumes(*arguments)


@given(st.text('ab1,;"\r\n .', max_size=40))
def test_any_text_is_read_or_refused_with_a_message(tmp_path_factory, text):
    file = tmp_path_factory.getbasetemp() / "noise.csv"
    file.write_bytes(text.encode())
    try:
        assert_resumes("csv", file)
    except RunError as error:
        assert str(error).startswith("noise.csv")


def folder_of(tmp_path, *texts):
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.csv").write_text(text)
    return tmp_path


@pytest.mark.parametrize(
    ("files", "values"),
    [
        (["1234", "0870\n1234"], ["1234", "0870", "1234"]),
        (["A12\n1234", "1234"], ["A12", "1234", "1234"]),
        (["1", "2.5"], [1.0, 2.5]),
        (["NA", "7"], [None, 7]),
    ],
)
def test_a_value_has_one_type_in_all_the_files_of_a_folder(tmp_path, files, values):
    folder = folder_of(tmp_path, *(f"code\n{rows}\n" for rows in files))
    assert repr([row["code"] for row in packets("csv", folder, header=True)]) == repr(values)
    assert_resumes("csv", folder, header=True)


def test_a_failed_export_is_not_taken_for_an_empty_table(tmp_path):
    with pytest.raises(RunError, match=r"0\.csv is empty: there is not even a header"):
        packets("csv", folder_of(tmp_path, ""))
    assert packets("csv", tmp_path, header=False) == []
    assert packets("csv", folder_of(tmp_path, "", "day,city,high\n"), DAY) == []
    assert packets("csv", folder_of(tmp_path, "", CLEAN), DAY) == DAYS
