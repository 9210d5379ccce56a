"""From an empty solution to an output file, by the steps of Acumos's Design Studio."""

import csv
import json
import sqlite3
from contextlib import closing

from playwright.sync_api import expect

from tests.containers.weather import four_years

DAY = """
from dataclasses import dataclass

@dataclass
class Day:
    date: str
    high: float

def process(day: Day, limit: float = 25) -> Day | None:
    return day if day.high > limit else None
"""
FILMS = """
CREATE TABLE film (film_id INTEGER PRIMARY KEY, title TEXT NOT NULL);
CREATE TABLE actor (
  actor_id INTEGER PRIMARY KEY, first_name VARCHAR(45) NOT NULL, last_name VARCHAR(45) NOT NULL, last_update TIMESTAMP
);
CREATE INDEX by_name ON actor (last_name);
"""
ACTOR = """
from dataclasses import dataclass

@dataclass
class Actor:
    actor_id: int
    surname: str

def process(actor: Actor):
    return {"id": actor.actor_id, "name": actor.surname.title()}
"""


def cells(table):
    return [row.split("\t") for row in table.locator("tbody tr").all_inner_texts()]


def test_a_csv_broker_a_brick_and_a_sink(project, visit, tmp_path_factory):
    (upload := tmp_path_factory.mktemp("desktop") / "weather.csv").write_text(four_years())
    days = [{"date": row["date"], "high": float(row["temp_max"])} for row in csv.DictReader(four_years().splitlines())]
    project.write("bricks/grade.py", DAY)
    studio = visit()
    page, dialog = studio.page, studio.dialog
    studio.drop("csv broker", 130, 150).drop("grade brick", 410, 150).drop("jsonl sink", 690, 150)
    expect(studio.properties.get_by_role("heading", name="jsonl-out")).to_be_visible()
    studio.fill("Path", "out/hot.jsonl")
    studio.connect("grade", "jsonl-out")
    studio.connect("csv-in", "grade")

    studio.press("Source of csv-in")
    with page.expect_file_chooser() as choosing:
        studio.press("Upload…")
    choosing.value.set_files(upload)
    dialog.get_by_label("First row contains data").check()
    expect(dialog.get_by_role("table")).to_contain_text("column_3")
    dialog.get_by_label("First row contains field names").check()
    expect(dialog.get_by_role("table")).to_contain_text("temp_max")
    studio.done()

    studio.label("csv-in.A -> grade.A").click()
    expect(page.locator(".remark")).to_contain_text("grade needs Day.high (float), but weather.csv has no such")
    expect(page.get_by_role("button", name="Run", exact=True)).to_be_disabled()
    expect(page.get_by_role("button", name="Deploy")).to_be_disabled()
    studio.press("Map the columns")
    dialog.get_by_label("Column for high").select_option("temp_max")
    expect(dialog.get_by_role("table", name="Preview")).to_be_visible()
    assert cells(dialog.get_by_role("table", name="Preview"))[0] == ["2012/01/01", str(days[0]["high"])]
    studio.done()
    studio.node("grade").click()
    studio.fill("Limit", "33")
    studio.save()
    place = studio.node("grade").evaluate("node => node.style.translate")

    studio.load()
    assert studio.node("grade").evaluate("node => node.style.translate") == place
    studio.node("csv-in").click()
    studio.press("Mapping table")
    expect(dialog.get_by_label("Column for high")).to_have_value("temp_max")
    studio.press("Cancel")
    studio.press("Validate")
    expect(page.locator(".toast")).to_have_text("solution.json is valid.")
    studio.press("Run")
    expect(studio.status).to_have_text("Finished")

    assert project.jsonl("out/hot.jsonl") == [day for day in days if day["high"] > 33] != []
    assert json.loads((project.root / "solution.json").read_text())["components"]["csv-in"] == {
        "broker": "csv",
        "path": "data/weather.csv",
        "header": True,
        "mapping": {"high": "temp_max"},
    }
    expect(studio.label("csv-in.A -> grade.A")).to_have_text("1,461")
    studio.label("csv-in.A -> grade.A").click()
    expect(studio.properties.locator(".packet").first).to_have_text(json.dumps(days[-1]))


def test_a_sql_broker_with_a_schema_file(project, visit, tmp_path_factory):
    (schema := tmp_path_factory.mktemp("desktop") / "films.sql").write_text(FILMS)
    project.write("bricks/title.py", ACTOR)
    (project.root / "data").mkdir()
    with closing(sqlite3.connect(project.root / "data/films.db")) as database, database:
        database.executescript(FILMS)
        actors = [(1, "GUINESS"), (2, "WAHLBERG"), (3, "CHASE")]
        database.executemany("INSERT INTO actor VALUES (?, 'A', ?, '2006-02-15 04:34:33')", actors)
    studio = visit()
    page, dialog = studio.page, studio.dialog
    studio.drop("sql broker", 130, 150).drop("title brick", 410, 150).drop("csv sink", 690, 150)
    expect(studio.properties.get_by_role("heading", name="csv-out")).to_be_visible()
    studio.fill("Path", "out/actors.csv")
    studio.connect("title", "csv-out")
    studio.connect("sql-in", "title")

    studio.press("Source of sql-in")
    dialog.get_by_label("URL").fill("sqlite:///data/films.db")
    dialog.get_by_role("textbox", name="Script").fill("SELECT * FROM actor WHERE actor_id > :least")
    dialog.locator("input[type=file]").set_input_files(schema)
    dialog.get_by_role("combobox", name="Table", exact=True).select_option("actor")
    studio.press("Done")
    expect(dialog.locator(".complaint")).to_contain_text("The query uses :least")
    dialog.get_by_role("textbox", name="Script").fill("SELECT * FROM actor\nWHERE actor_id > 1")
    page.keyboard.press("Tab")
    expect(dialog.get_by_role("table")).to_contain_text("last_update")
    assert cells(dialog.get_by_role("table"))[:2] == [["1", "actor_id", "int"], ["2", "first_name", "str"]]
    studio.done()

    studio.node("sql-in").click()
    studio.press("Mapping table")
    dialog.get_by_label("Column for surname").select_option("last_name")
    expect(dialog.get_by_role("table", name="Preview")).to_be_visible()
    assert cells(dialog.get_by_role("table", name="Preview")) == [["2", "WAHLBERG"], ["3", "CHASE"]]
    studio.done()
    studio.save()

    studio.load()
    studio.press("Source of sql-in")
    expect(dialog.get_by_role("textbox", name="Script")).to_have_value("SELECT * FROM actor\nWHERE actor_id > 1")
    studio.press("Cancel")
    studio.press("Run")
    expect(studio.status).to_have_text("Finished")
    assert (project.root / "out/actors.csv").read_text().splitlines() == ["id,name", "2,Wahlberg", "3,Chase"]
