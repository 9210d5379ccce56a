"""Models, Polars frames and names that only a type checker imports, in bricks."""

import dataclasses
import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated
from zoneinfo import ZoneInfo

import attrs
import numpy
import polars
import pydantic
import pytest

from broker_runtime.data.schema.annotations import result_type, type_of
from broker_runtime.data.schema.nanoseconds import at_nanoseconds, lasting_nanoseconds, nanoseconds_of
from broker_runtime.errors import RunError
from composer.check.planning import plan
from composer.errors import InvalidSolution
from composer.testing import run_brick


class Part(pydantic.BaseModel):
    id: int = pydantic.Field(gt=0)
    name: str = pydantic.Field(alias="Part Name")
    tags: Annotated[list[str], pydantic.BeforeValidator(lambda text: text.split(";"))] = []
    token: pydantic.SecretStr | None = pydantic.Field(None, exclude=True)

    @pydantic.computed_field
    @property
    def label(self) -> str:
        return self.name.upper()


def test_a_model_is_made_and_sent_by_its_own_rules():
    def process(part: Part) -> Part:
        return part

    packets = [{"id": "1", "Part Name": "nut", "tags": "a;b", "token": "x"}, {"id": 0, "Part Name": ""}, {"id": 1}]
    result = run_brick(process, packets)

    assert result.packets == [{"id": 1, "Part Name": "nut", "tags": ["a", "b"], "label": "NUT"}]
    assert [letter.cause for letter in result.dead_letters] == [
        'The field "id" does not fit: Input should be greater than 0.',
        'The field "Part Name" is missing.',
    ]
    assert [field.name for field in type_of(Part).fields] == ["id", "Part Name", "tags", "token"]
    assert [field.name for field in result_type(Part).fields] == ["id", "Part Name", "tags", "label"]


def test_a_model_may_keep_other_fields_and_hold_an_array():
    class Image(pydantic.BaseModel, extra="allow", arbitrary_types_allowed=True):
        pixels: numpy.ndarray

    def process(image: Image):
        return {"sum": image.pixels.sum(), **image.model_extra}

    assert run_brick(process, [{"pixels": [1, 2], "name": "a"}]).packets == [{"sum": 3, "name": "a"}]


@attrs.define
class Limits:
    most: int = attrs.field(validator=attrs.validators.gt(0))
    words: list[str] = attrs.field(converter=str.split, default="")


def test_attrs_runs_its_converters_and_validators():
    def process(limits: Limits):
        return limits

    result = run_brick(process, [{"most": 1, "words": "a b"}, {"most": 0}])

    assert result.packets == [{"most": 1, "words": ["a", "b"]}]
    assert "'most' must be > 0" in result.dead_letters[0].cause


def test_models_as_options():
    def process(packet, part: Part, limits: list[Limits]):
        return [part.label, limits[0].most]

    options = {"part": {"id": 1, "Part Name": "nut"}, "limits": [{"most": "3"}]}

    assert run_brick(process, [1], options).packets == [["NUT", 3]]


def test_an_init_var_is_taken_and_not_sent():
    @dataclasses.dataclass
    class Length:
        unit: dataclasses.InitVar[float]
        value: float

        def __post_init__(self, unit):
            self.value *= unit

    def process(length: Length):
        return length

    assert run_brick(process, [{"unit": 10, "value": 2}]).packets == [{"value": 20.0}]


COLUMNS = [
    [1, None], [2**63, 1], [2**70, 1], [1, 2.5], [2**53 + 1, 0.5], [True, None], ["a", None], [b"a", b""], [None, None],
    [date(2024, 1, 1), None], [time(1, 2), None], [timedelta(1), None], [Decimal("1.5"), Decimal("2.25")], [1, "a"],
    [datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC)], [datetime(2024, 1, 1, tzinfo=ZoneInfo("Europe/Oslo"))],
    [[1], [1.5]], [[], ["a"]], [{"a": 1}, {"a": 1.5}], [[1], ["a"]], [{"a": True}, {"a": 2}], [[2**53 + 1], [0.5]],
]  # fmt: skip


def through_polars(rows):
    def process_batch(batch: polars.DataFrame):
        return batch

    result = run_brick(process_batch, rows)
    assert not result.dead_letters
    return result.packets


@pytest.mark.parametrize("column", COLUMNS, ids=str)
def test_polars_changes_no_value(column):
    rows = [{"it": value} for value in column]

    assert through_polars(rows) == rows


def test_polars_keeps_nanoseconds_arrays_nan_and_late_fields():
    row = {"at": at_nanoseconds(1001, UTC), "took": lasting_nanoseconds(7), "v": numpy.ones(2), "x": math.nan}
    made, _ = through_polars([row, row])

    assert (nanoseconds_of(made["at"]), nanoseconds_of(made["took"])) == (1001, 7)
    assert list(made["v"]) == [1, 1] and math.isnan(made["x"])
    assert through_polars([{"it": {"a": 1}}] * 200 + [{"it": {"b": 2}}])[-1]["it"]["b"] == 2


def test_a_lazy_frame_is_taken_and_collected():
    def process_batch(batch: polars.LazyFrame):
        return batch.filter(polars.col("x") > 1)

    assert run_brick(process_batch, polars.DataFrame({"x": [1, 2]})).packets == [{"x": 2}]


CHECKED = """
    from __future__ import annotations
    from typing import TYPE_CHECKING

    if TYPE_CHECKING:
        from _typeshed import StrPath
        from collections.abc import Iterator
        from shapes import Point

        Points = list[Point]

    def process(points: {}, folder: StrPath = ".") -> Iterator[StrPath | int]:
        yield points[0].x
"""


def test_names_for_type_checkers_are_imported_where_they_can_be(project):
    project.write("shapes.py", "import dataclasses\n@dataclasses.dataclass\nclass Point:\n    x: int\n")

    assert run_brick(project.write("a.py", CHECKED.format("Points")), [[{"x": 4}]], {"folder": "x"}).packets == [4]
    with pytest.raises(RunError, match=r"StrPath, whose import under TYPE_CHECKING fails .*_typeshed"):
        run_brick(project.write("b.py", CHECKED.format("StrPath")), [1])


def test_validate_takes_what_may_run(project):
    """Libraries that only the image has are stood in for, and a batch's columns are no packets."""
    project.write("rows.py", "def process():\n    yield {}")
    project.write("one.py", "import cv2\ndef process(row: cv2.Mat) -> cv2.Mat: pass")
    project.write("many.py", "import cv2\ndef process_batch(rows: cv2.Table): pass")
    project.write("cells.py", "import polars\ndef process_batch(rows: list) -> dict[str, polars.Series]: pass")
    components = {name: {"brick": f"{name}.py", "base_image": "opencv:4"} for name in ("rows", "one", "many", "cells")}

    assert plan(project.solution(components | {"show": {"sink": "stdout"}}, ["rows -> one -> many -> cells -> show"]))


def test_validate_refuses_what_could_never_run(project):
    ordinary = "class Part:\n    id: int\n"
    bricks = {
        "takes": ordinary + "def process(part: Part): pass",
        "gives": ordinary + "def process(row) -> Part: pass",
        "discards": ordinary + "def process(row) -> Part: pass",
        "batch": "def process_batch(rows: set[int]): pass",
    }
    for name, code in bricks.items():
        project.write(f"{name}.py", code)
    project.write("rows.py", "def process():\n    yield {}")
    components = {name: {"brick": f"{name}.py"} for name in (*bricks, "rows")} | {"show": {"sink": "stdout"}}
    with pytest.raises(InvalidSolution) as refusal:
        plan(project.solution(components, [*(f"rows -> {name}" for name in bricks), "gives -> show"]))

    said = "\n".join(mistake.message for mistake in refusal.value.mistakes)
    assert len(refusal.value.mistakes) == 3
    assert 'process cannot be given its "part": it is Part, which no packet can hold. Make it a dataclass' in said
    assert "What gives.py returns cannot be sent: it is Part" in said
    assert "a batch is one of list[...]" in said
