"""Small books and solutions, and what they have left behind."""

import json
import sys

from composer.books.status import book_status

BOOK, CHANNEL = "book_structure.json", "channel_structure.json"
NUMBERS = """
import os

def process(folder=""):
    if folder and os.listdir(folder):
        raise SystemError("told to fail")
    yield from ({"n": n} for n in range(3))
"""
DOUBLE = "def process(packet):\n    return {'n': 2 * packet['n']}\n"
TICKS = """
import time
from broker_runtime import BrickBase

class Brick(BrickBase):
    def process(self):
        while not self.adapter.terminated:
            self.adapter.emit_new_packet({"at": time.time()})
            time.sleep(0.05)
"""
# It notes each start, and lingers for as long as there is a file called "linger".
JOB = """
import os, time
print("started", file=open("job.log", "a"), flush=True)
while os.path.exists("linger"):
    time.sleep(0.05)
"""


def shell(name, script, *after, **keys):
    return {
        "name": name,
        "command": "sh",
        "args": ["-c", script],
        **({"after_success": after} if after else {}),
        **keys,
    }


def write(project, *applications, file=BOOK, **keys):
    return project.write(file, {"name": "test", "applications": applications, **keys})


def chain(project, file, **components):
    connections = [" -> ".join(components)]
    project.write(file, {"name": file.partition(".")[0], "components": components, "connections": connections})


def write_first_and_second(project):
    """The first fails while the folder `trouble` holds anything. The second reads what the first writes."""
    (project.root / "trouble").mkdir()
    project.write("numbers_.py", NUMBERS)
    numbers = {"brick": "numbers_.py", "files": {"folder": "trouble"}}
    chain(project, "first.json", numbers=numbers, out={"sink": "jsonl", "path": "between/n.jsonl"})
    read = {"broker": "jsonl", "path": "between/n.jsonl"}
    chain(project, "second.json", read=read, out={"sink": "jsonl", "path": "out/n.jsonl"})


def write_handover(project, out="out"):
    read = {"broker": "csv", "path": "handover/n.csv"}
    chain(project, "convert.json", read=read, out={"sink": "jsonl", "path": f"{out}/${{DAY}}.jsonl"})
    return write(
        project,
        shell("fetch", "echo fetch >> log; (echo n; echo ${DAY}) > handover/n.csv; read -r it < .env; echo $it"),
        {"name": "convert", "solution": "convert.json", "after_success": ["fetch"]},
        shell(
            "tidy",
            "echo tidy >> log; python3 -c 'import os; os.remove(\"handover/n.csv\")'; : > handover/done",
            "convert",
        ),
        resources=[{"type": "shared_folder", "name": "handover"}],
    )


def write_ticks(project):
    project.write("ticks.py", TICKS)
    chain(project, "ticks.json", ticks={"brick": "ticks.py"}, out={"sink": "jsonl", "path": "out/ticks.jsonl"})


def write_channel(project, python=sys.executable):
    write_ticks(project)
    project.write("job.py", JOB)
    job = {"name": "job", "command": python, "args": ["job.py"], "quartzcron_schedule": "0/2 * * * * ? *"}
    return write(project, {"name": "stream", "solution": "ticks.json", "backoff": "100ms"}, job, file=CHANNEL)


def write_punch_book(project):
    """In Punch's own spelling: HJSON, with its launcher, its placement keys and a topic."""
    return project.write(
        BOOK,
        """
        {
          version: "6.0"
          applications: [
            {
              name: first
              runtime: shiva
              cluster: common
              shiva_runner_tags: ["local"]
              command: punchlinectl
              args: [
                start
                --punchline
                first.json
              ]
            }
            // It reads what the first has written.
            {
              name: second
              runtime: shiva
              command: punchlinectl
              args: ["start", "--punchline", "second.json"]
              after_success: ["first"]
            }
          ]
          resources: [
            {
              type: kafka_topic
              name: a_book_topic
              cluster: local
              partitions: 1
              replication_factor: 1
            }
          ]
        }
        """,
    )


def records(project, file=BOOK):
    return book_status(project.root / file).applications


def states(project, file=BOOK):
    return {name: record.state for name, record in records(project, file).items()}


def lines(project, path):
    file = project.root / path
    return file.read_text().splitlines() if file.exists() else []


def shown(project, file=BOOK):
    return json.loads(project.compose("status", file, "--json").stdout)
