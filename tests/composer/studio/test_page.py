import json
import re

import pytest
from playwright.sync_api import expect

from composer.spec.document import read_document
from tests.containers.conftest import containers, engine  # noqa: F401

YAML = """\
# Nightly.
components:
  rows: {broker: csv, path: rows.csv}  # from the shop
  out:
    sink: jsonl
    path: out/rows.jsonl
connections:
  - rows -> out
"""
TYPED = """
from dataclasses import dataclass

@dataclass
class Row:
    n: {}

def process(row: Row) -> Row:
    return row
"""
COUNTER = """
import itertools, time

def process():
    for n in itertools.count():
        time.sleep(0.005)
        yield {"n": n}
"""
PICKY = """
import os

def process(row):
    if row["n"] == 3:
        raise ValueError("<b>three</b>")
    return {"n": row["n"], "key": os.environ["KEY"]}
"""


def write_nightly(project):
    project.write("rows.csv", "n\n1\n2\n")
    return project.write("solution.yaml", YAML)


def test_keys_edit_only_their_place_and_undo_restores_every_byte(project, visit):
    file = write_nightly(project)
    studio = visit("solution.yaml")
    page, keys = studio.page, studio.page.keyboard
    keys.press("/")
    keys.type("stdout\n")
    expect(studio.node("stdout-out")).to_be_focused()
    keys.press("Enter")
    keys.press("Control+a")
    keys.type("shown\n")
    studio.node("shown").wait_for()
    studio.node("rows").click()
    keys.press("c")
    keys.type("s")
    expect(page.locator(".wire")).to_have_count(2)
    studio.properties.get_by_label("Grouping").select_option(label="global")
    studio.node("out").click()
    keys.press("ArrowDown")
    studio.fill("Name", "kept")
    studio.node("kept").wait_for()
    studio.save()
    assert file.read_text() == (
        YAML.replace("  out:", "  kept:")
        .replace("-> out", "-> kept")
        .replace("conn", "  shown:\n    sink: stdout\nconn")
        + "  - from: rows\n    to: shown\n    grouping: global\n"
    )

    studio.node("rows").click()
    keys.press("Delete")
    expect(page.locator(".wire")).to_have_count(0)
    for _ in range(7):
        keys.press("Control+z")
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()
    studio.save()
    assert file.read_text() == YAML


def test_a_change_on_disk_is_followed_but_never_overwritten(project, visit):
    file = write_nightly(project)
    studio = visit("solution.yaml")
    file.write_text(YAML.replace("rows", "sales"))
    studio.node("sales").click()
    studio.fill("Path", "mine.csv")
    expect(studio.node("sales")).to_contain_text("mine.csv")
    file.write_text(YAML + "# theirs\n")
    studio.save()
    expect(studio.page.locator(".banner")).to_contain_text("solution.yaml has changed on disk")
    assert file.read_text() == YAML + "# theirs\n"
    studio.press("Load it")
    expect(studio.node("rows")).to_be_visible()

    file.write_text("components: [")
    studio.press("Show the text")
    studio.page.get_by_label("Text of solution.yaml").fill(YAML)
    studio.save()
    expect(studio.node("rows")).to_be_visible()


def test_a_misfit_is_told_while_the_connection_is_drawn_and_text_stays_text(project, visit):
    markup = "<img src=x onerror=alert(1)>"
    project.write("rows.csv", f"n,{markup}\n1,{markup}\n")
    project.write("text.py", f'"""{markup}"""' + TYPED.format("str"))
    project.write("number.py", TYPED.format("int"))
    components = {"rows": {"broker": "csv", "path": "rows.csv"}, markup: {"sink": markup}}
    project.solution(components | {"text": {"brick": "text.py"}, "number": {"brick": "number.py"}}, ["rows -> text"])
    studio = visit()
    page = studio.page
    studio.port("text", "outputs").hover()
    page.mouse.down()
    studio.node("number").hover()
    expect(page.locator(".remark")).to_have_text("Row.n is int, but is sent as str.")
    page.keyboard.press("Escape")
    page.mouse.up()
    expect(page.locator(".wire")).to_have_count(1)

    studio.press("Validate")
    page.locator(".problem", has_text="There is no sink").click()
    expect(studio.properties.get_by_role("heading", level=2)).to_have_text(markup)
    expect(studio.node(markup)).to_have_class(re.compile("faulty"))
    studio.node("rows").click()
    studio.press("Mapping table")
    expect(studio.dialog.get_by_role("table", name="Source table")).to_contain_text(markup)
    assert page.locator("img[src=x]").count() == 0


def test_an_endless_run_shows_rates_samples_and_dead_letters_until_it_is_stopped(project, visit):
    project.write("counter.py", COUNTER)
    project.write("picky.py", PICKY)
    components = {
        "counter": {"brick": "counter.py", "live": True},
        "picky": {"brick": "picky.py", "env": {"KEY": "${KEY}"}},
        "out": {"sink": "jsonl", "path": "out/n.jsonl"},
    }
    project.solution(components, ["counter -> picky -> out"])
    studio = visit(KEY="hunter2-hunter2")
    studio.press("Run")
    expect(studio.label("picky.A -> out.A")).to_contain_text(re.compile(r"[1-9]\d*/s"))
    studio.label("picky.A -> out.A").click()
    expect(studio.properties.locator(".packet").first).to_have_text(re.compile(r'{"n": \d+, "key": "\${KEY}"}'))
    studio.node("picky").get_by_text("1 set aside").click()
    expect(studio.properties.locator(".letter strong")).to_have_text("ValueError: <b>three</b>")
    expect(studio.properties.locator(".letter > .packet")).to_have_text('{"n": 3}')
    studio.press("Stop")
    expect(studio.status).to_have_text("Stopped")
    expect(studio.page.get_by_role("log")).to_contain_text("the next start goes on with it")


def test_a_book_shows_each_state_and_leads_to_its_solutions(project, visit):
    write_nightly(project)
    applications = [
        {"name": "copy", "solution": "solution.yaml"},
        {"name": "verify", "command": "false", "after_success": ["copy"]},
        {"name": "report", "command": "true", "after_success": ["verify"]},
    ]
    project.write("book_structure.json", {"applications": applications})
    studio = visit("book_structure.json")
    studio.press("Run")
    expect(studio.status).to_have_text("Failed")
    expect(studio.page.locator(".badge.state")).to_have_text(["succeeded", "failed", "skipped"])
    studio.node("copy").click()
    studio.page.get_by_role("link", name="Open the solution").click()
    studio.page.wait_for_url("**/?file=solution.yaml")
    studio.load()
    expect(studio.node("rows")).to_be_visible()


def test_deploy_exports_with_the_chosen_options(project, visit, containers):  # noqa: F811
    project.write("solution.json", read_document(write_nightly(project)).value)
    studio = visit(COMPOSER_BASE_IMAGE="host")
    studio.press("Deploy")
    studio.dialog.get_by_role("radio", name="Export").check()
    studio.dialog.get_by_label("Target").select_option(label="swarm")
    studio.dialog.get_by_label("Base image").fill("host")
    studio.press("Export")
    expect(studio.status).to_have_text(re.compile("Finished|Failed|Did not"), timeout=240_000)
    expect(studio.page.get_by_role("log")).to_contain_text("$ compose export --base-image=host swarm solution.json")
    assert studio.status.inner_text() == "Finished", studio.page.get_by_role("log").inner_text()
    (stack,) = (project.root / "build/swarm").glob("*.yml")
    assert {"rows", "out"} <= read_document(stack).value["services"].keys()


def test_a_hundred_components_are_laid_out_apart_and_moving_one_leaves_the_file_alone(project, visit):
    project.write("rows.csv", "n\n1\n")
    project.write("step.py", TYPED.format("int"))
    components, chains = {}, []
    for row in range(10):
        components[f"in{row}"] = {"broker": "csv", "path": "rows.csv"}
        components |= (steps := {f"step{row}-{number}": {"brick": "step.py"} for number in range(8)})
        components[f"out{row}"] = {"sink": "jsonl", "path": f"out/{row}.jsonl"}
        chains.append(" -> ".join([f"in{row}", *steps, f"out{row}"]))
    text = project.solution(components, chains).read_text()
    studio = visit()
    page = studio.page
    expect(page.locator(".verdict")).to_have_text("Valid")
    assert len(set(page.locator(".node").evaluate_all("nodes => nodes.map(node => node.style.translate)"))) == 100
    expect(page.locator(".wire")).to_have_count(90)

    with page.expect_response("**/place"):
        studio.node("step0-0").drag_to(page.locator(".canvas"), target_position={"x": 400, "y": 20})
    stored = json.loads((project.root / ".composer/solution.json/studio.json").read_text())["positions"]
    assert stored["step0-0"][1] < 0 == stored["in0"][1]
    expect(page.get_by_text("Unsaved")).to_have_count(0)
    assert (project.root / "solution.json").read_text() == text


def test_what_is_typed_right_after_a_click_goes_to_the_clicked_component(project, visit):
    write_nightly(project)
    studio = visit("solution.yaml")
    studio.page.evaluate("() => { requestAnimationFrame = () => 1; }")  # as on a machine that is slow to draw
    studio.node("rows").click()
    assert studio.properties.get_by_role("textbox", name="Name", exact=True).input_value() == "rows"


@pytest.mark.parametrize("opener", ["Choose file", "Mapping table"])
def test_a_dialogs_buttons_stay_under_the_pointer_as_its_content_comes(project, visit, opener):
    write_nightly(project)
    project.write("rows.csv", ",".join("abcdefghijkl") + "\n" + ",".join("1" * 12) + "\n")
    studio, held = visit("solution.yaml"), []
    studio.node("rows").click()
    studio.page.route("**/tables*", lambda route: held.append(route))
    studio.press(opener)
    studio.dialog.get_by_role("button", name="Cancel").hover()
    studio.page.mouse.down()
    studio.page.unroute_all()
    expect(studio.dialog.get_by_role("table", name="Source table")).to_be_visible()
    studio.page.mouse.up()
    expect(studio.dialog).to_have_count(0)
