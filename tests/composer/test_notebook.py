"""Flows from Python. One real kernel stands for all that needs a run."""

import asyncio
import json
import sys

import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

from composer import Flow
from composer.errors import UsageError
from composer.testing import run_brick

DEFINITIONS = """
import datetime, os.path, re
import pandas as pd
from decimal import Decimal
from pydantic import BaseModel
from composer import Flow, FlowError, PacketsSetAside

WORD, RATE, UNUSED = re.compile("[a-z]+"), Decimal("1.5"), object()

class Day(BaseModel):
    name: str
    high: int
    day: datetime.date

def loud(text):
    return WORD.search(text)[0].upper()

def double(days: pd.DataFrame):
    return days.assign(high=days["high"] * 2)

def price(day: Day):
    return {"name": loud(day.name), "price": day.high * RATE, "day": day.day}

days = pd.DataFrame({"name": ["mon", "42"], "high": [1, 2], "day": [datetime.date(2024, 1, 1)] * 2})
flow = Flow.of(days).then(double).then(price)
"""


class Notebook:
    def __init__(self, client):
        self.client = client

    def cell(self, code, fails=False):
        """What it shows, by kind."""
        shown = {}

        def note(message):
            shown.update(message["content"].get("data", {}))
            shown["printed"] = shown.get("printed", "") + message["content"].get("text", "")

        reply = self.client.execute_interactive(code, output_hook=note, timeout=200)["content"]
        assert (reply["status"] == "error") == fails, (reply, shown)
        return shown | {"error": reply.get("evalue")}


@pytest.fixture
def notebook(project):
    manager = KernelManager(transport="ipc", ip=str(project.root / "k"), connection_file=str(project.root / "k.json"))
    manager._kernel_spec = KernelSpec(argv=[sys.executable, "-m", "ipykernel", "-f", "{connection_file}"])
    manager.start_kernel(cwd=project.root)
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(120)
    yield Notebook(client)
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_in_a_jupyter_kernel(notebook, project):
    notebook.cell(DEFINITIONS)
    notebook.cell("1 / 0\ndef loud(text):\n    return text", fails=True)
    assert ">price</text>" in notebook.cell("flow")["image/svg+xml"]

    shown = notebook.cell(
        "try:\n    flow.collect()\nexcept PacketsSetAside as error:\n    aside = error\naside.results"
    )
    assert " ".join(shown["text/plain"].split()) == (
        "[{'name': 'MON', 'price': Decimal('3.0'), 'day': datetime.date(2024, 1, 1)}]"
    )
    assert "price set aside 1 packet" in shown["printed"]
    assert notebook.cell("aside.dead_letters[0].payload['name']")["text/plain"] == "'42'"

    endless = "def count():\n    yield from itertools.count()\nimport itertools\nnumbers = Flow.inlet(count, live=True)"
    notebook.cell(endless)
    assert "never ends" in notebook.cell("numbers.collect()", fails=True)["error"]
    assert notebook.cell("await numbers.then(lambda n: n * RATE).collect_async(limit=2)")["text/plain"] == (
        "[Decimal('0.0'), Decimal('1.5')]"
    )

    notebook.cell("flow.save(); flow.save()")
    solution = json.loads((project.root / "solution.json").read_text())
    source = (project.root / "bricks/price_brick.py").read_text()
    assert solution["connections"] == ["rows -> double", "double -> price", "price -> show"]
    assert solution["components"]["price"]["requirements"][0].startswith("pydantic==")
    assert "RATE = Decimal('1.5')" in source and "[0].upper()" in source and "pandas" not in source

    project.write("bricks/price_brick.py", source + "# mine")
    assert "never overwritten" in notebook.cell("flow.save()", fails=True)["error"]
    secret = "API_KEY = 'made up'\ndef ask(row):\n    return API_KEY\nflow.then(ask).save('other/solution.json')"
    assert "The value of API_KEY would be written out" in notebook.cell(secret, fails=True)["error"]


def echo(packet):
    return packet


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda: Flow.of({"a": 1}), "Put this packet in brackets"),
        (lambda: Flow.of([None]), "None is no packet"),
        (lambda: Flow.of([{"a": object()}]), "has the type object"),
        (lambda: Flow.of([1]).then(echo).run(), "End it with write"),
        (lambda: Flow.of([1]).write("stdout").then(echo), "Nothing can follow a sink"),
        (lambda: Flow.of([1]).write("stdout").collect(), "Call run"),
        (lambda: Flow.of([1]).then(lambda row: row, replica=2).collect(), '^lambda: "replica" .* "replicas"'),
    ],
)
def test_mistakes(mistake, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=said):
        mistake()


def test_branches_share_what_leads_to_them():
    first = Flow.of([1]).then(echo)
    both = Flow.merge(left=first.then(echo), right=first.port("odd")).then("join")

    assert repr(both) == "<Flow rows -> echo, echo -> echo-2, echo-2 -> join.left, echo.odd -> join.right>"
    assert repr(first) == "<Flow rows -> echo>"


def test_run_brick_within_a_running_event_loop():
    async def brick(row):
        return row

    async def cell():
        return run_brick(brick, [{"x": 1}]), run_brick(brick, [1, 2], in_flight=2, timeout=60)

    assert [result.packets for result in asyncio.run(cell())] == [[{"x": 1}], [1, 2]]
