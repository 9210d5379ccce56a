import json

import pytest

BRICK = """
    from dataclasses import dataclass
    from datetime import date

    @dataclass
    class Place:
        zip: str
        floor: int = 0

    @dataclass
    class Day:
        day: date
        high: float
        place: Place

    def process(day: Day):
        return {"weekday": day.day.isoweekday(), "high": day.high, "zip": day.place.zip, "floor": day.place.floor}
"""


@pytest.fixture
def solution(project):
    project.write("data/days.csv", "Day;Temp Max;zip;floor\n05.01.2024;1,5;0870;\n06.01.2024;warm;2000;3\n")
    project.write("brick.py", BRICK)

    def write(mapping):
        components = {
            "days": {"broker": "csv", "path": "data/days.csv", "mapping": mapping},
            "typed": {"brick": "brick.py"},
            "out": {"sink": "jsonl", "path": "out/typed.jsonl"},
            "raw": {"sink": "jsonl", "path": "out/raw.jsonl"},
        }
        project.solution(components, ["days -> typed -> out", "days -> raw"])

    return write


def test_inspect_shows_both_tables_the_mapping_and_the_first_rows(project, solution):
    solution({"high": "temp_max"})
    shown = " ".join(project.compose("inspect", "solution.json", "days").stdout.split())
    assert "Source table of days.csv 1 Day str 2 Temp Max" in shown
    assert "Target table of Day 1 day date 2 high float 3.1 place.zip str" in shown
    assert "high <- Temp Max by mapping" in shown
    assert '"high": 1.5, "place": {"zip": "0870"}' in shown
    assert 'days.csv:3, column Temp Max: "warm" is not a number.' in shown


def test_inspect_shows_the_tables_beside_a_wrong_mapping(project, solution):
    solution({"high": "tmp_max"})
    result = project.compose("inspect", "solution.json", "days", "--json", expect=2)
    assert [row["name"] for row in json.loads(result.stdout)["source"]] == ["Day", "Temp Max", "zip", "floor"]
    assert 'Did you mean "Temp Max"?' in result.stderr


def test_inspect_wants_a_broker(project, solution):
    solution({"high": 2})
    assert 'Did you mean "days"?' in project.compose("inspect", "solution.json", "day", expect=2).stderr


def test_a_run_serves_typed_and_untyped_receivers_and_sets_the_bad_row_aside(project, solution):
    solution({"high": 2})
    project.compose("run", "solution.json", expect=3)
    assert project.jsonl("out/typed.jsonl") == [{"weekday": 5, "high": 1.5, "zip": "0870", "floor": 0}]
    [raw] = project.jsonl("out/raw.jsonl")
    assert (raw["Day"], raw["high"], raw["zip"]) == ("05.01.2024", 1.5, "0870")
    assert "days.csv:3, column Temp Max" in json.dumps(project.jsonl("dead-letters/days.jsonl"))
