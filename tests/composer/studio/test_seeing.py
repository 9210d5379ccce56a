"""What the canvas shows of a run's time, its groups and its past, and where its wires go."""

import json
import os
import shutil

from playwright.sync_api import expect

from tests.conftest import REPOSITORY

BRICKS = """
import os, time

def quick(row):
    return row

def kept(row):
    return row["n"] % 3

def slow(row):
    time.sleep(0 if os.path.exists("hurry") else 0.05)
    return row
"""
WIRES_BEHIND_NODES = """() => [...document.querySelectorAll(".wire .line")].flatMap((line) => {
  const pointAt = (_, at) => line.getPointAtLength(3 * at).matrixTransform(line.getScreenCTM());
  const points = Array.from({ length: line.getTotalLength() / 3 }, pointAt);
  const hides = (it) => points.some(({ x, y }) => x > it.left + 2 && x < it.right - 2 && y > it.top && y < it.bottom);
  const nodes = [...document.querySelectorAll(".node")].filter((node) => hides(node.getBoundingClientRect()));
  return nodes.map((node) => `${line.parentNode.dataset.wire} behind ${node.dataset.name}`);
})"""


def screenshot(studio, name):
    if folder := os.environ.get("COMPOSER_TEST_SCREENSHOTS"):
        studio.page.screenshot(path=f"{folder}/{name}.png")


def test_no_wire_runs_behind_a_component(project, visit):
    shutil.copytree(REPOSITORY / "examples/sensor-alert", project.root, dirs_exist_ok=True)
    studio = visit()
    screenshot(studio, "sensor-alert")
    assert studio.page.evaluate(WIRES_BEHIND_NODES) == []

    project.write("bricks.py", BRICKS)
    ways = ["a -> b -> c -> d -> e", "a -> c", "a -> e", "b -> e", "f -> d", "f -> g -> e", "d.again -> b", "a.x -> d"]
    project.solution({name: {"brick": "bricks.py:quick"} for name in "abcdefg"}, ways)
    studio.load()
    expect(studio.page.locator(".wire")).to_have_count(12)
    screenshot(studio, "tangle")
    assert studio.page.evaluate(WIRES_BEHIND_NODES) == []


def test_a_run_shows_its_bottleneck_progress_cache_hits_groups_and_past(project, visit):
    project.write("bricks.py", BRICKS)
    project.write("rows.csv", "n\n" + "".join(f"{n % 5}\n" for n in range(3000)))
    components = {
        "rows": {"broker": "csv", "path": "rows.csv"},
        "clean": {"brick": "bricks.py:quick"},
        "lookup": {"brick": "bricks.py:kept", "cache": True},
        "score": {"brick": "bricks.py:slow", "replicas": {"min": 1, "max": 2}},
        "out": {"sink": "jsonl", "path": "out.jsonl"},
    }
    file = project.solution(components, ["rows -> clean -> lookup -> score -> out"])
    studio = visit()
    page = studio.page
    expect(studio.node("score").locator(".badge")).to_have_text("×1–2")  # noqa: RUF001
    studio.node("clean").click()
    studio.node("lookup").click(modifiers=["Shift"])
    studio.press("Run together")
    expect(page.locator(".together")).to_have_count(1)
    studio.press("Run")
    expect(studio.node("score")).to_contain_text("bottleneck", timeout=60_000)
    assert json.loads(file.read_text())["together"] == [["clean", "lookup"]]
    expect(studio.node("lookup")).to_contain_text("% cached")
    expect(page.get_by_role("progressbar")).to_be_visible()
    expect(studio.status).to_contain_text("left")
    studio.node("score").click()
    expect(studio.properties).to_contain_text("score is the bottleneck, at ")
    screenshot(studio, "running")
    project.write("hurry", "")
    expect(studio.status).to_contain_text("Finished", timeout=60_000)
    page.get_by_role("tab", name="Runs").click()
    expect(page.locator(".runs tbody tr")).to_contain_text(["finished3,000"])
    page.locator(".canvas").click(position={"x": 20, "y": 20})
    page.get_by_text("State, groups and deployment").click()
    screenshot(studio, "runs")
    studio.node("clean").click()
    studio.fill("Name", "tidy")
    expect(studio.node("tidy")).to_be_visible()
    studio.save()
    assert json.loads(file.read_text())["together"] == [["tidy", "lookup"]]
