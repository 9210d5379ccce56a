"""Which bricks a sender's thread may call."""

import pytest

from composer.check.reach import reach
from composer.check.threads import suits_any_thread


def suits(text, **others):
    modules = {"b.py": text.encode(), **{f"{name}.py": code.encode() for name, code in others.items()}}
    return suits_any_thread(reach(modules, "b", ["process"]).statements, modules)


@pytest.mark.parametrize(
    "text",
    [
        "def process(row): return row",
        "import re, time\nfrom decimal import Decimal\ndef process(row): return re.escape(time.ctime()), Decimal",
        "import requests, sqlite3\ndef other(): sqlite3.connect(requests)\ndef process(row): return row",
        "import time\ndef other(): time.sleep(1)\ndef process(row): return time.time()",
        "from broker_runtime import BrickBase\nclass process(BrickBase): pass",
    ],
)
def test_a_brick_that_only_computes(text):
    assert suits(text)


@pytest.mark.parametrize(
    "text",
    [
        "import sqlite3\nDB = sqlite3.connect('x')\ndef process(row): return DB",
        "import threading\ndef process(row): return threading",
        "def process(row):\n import numpy",
        "import time\ndef process(row): time.sleep(1)",
        "from time import sleep as rest\ndef process(row): rest(1)",
        "from time import *\ndef process(row): return row",
        "import time\ndef process(row): getattr(time, row)(1)",
        "def process(row):\n while row: pass",
        "def process(row): return open(row)",
        "def process(row): return eval(row)",
        "def process(row): return __import__(row)",
        "async def process(row): return row",
        "import urllib.request\ndef process(row): return urllib",
        "from broker_runtime import KeyedState\ndef process(row): return KeyedState",
        "import socket\nBOX = []\nBOX.append(socket.socket())\ndef process(row): return BOX",
        "def process(row) return",
    ],
)
def test_a_brick_that_may_wait_or_belong_to_its_thread(text):
    assert not suits(text)


def test_the_users_other_modules_count_as_far_as_they_are_reached():
    helper = "import os\ndef tidy(row): return row\ndef look(row): return os.stat(row)"
    found = [suits(f"import helper\ndef process(row): helper.{it}(row)", helper=helper) for it in ("tidy", "look")]
    assert found == [True, False]


def test_only_a_grouped_brick_is_marked(bench):
    bench.write("waits.py", "import time\ndef process(row): time.sleep(1)")
    bricks = {name: {"brick": file} for name, file in (("a", "same.py"), ("b", "waits.py"), ("c", "same.py"))}
    components = {"days": bench.DAYS, **bricks, "out": bench.OUT}
    plan = bench.plan(components, [" -> ".join(components)], together=[["days", "a", "b"]])
    assert [node.name for node in plan.blueprint.nodes if node.any_thread] == ["a"]
