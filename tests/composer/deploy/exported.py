"""A solution exported to Graphene, with its components as processes on loopback."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import yaml

from broker_runtime.data.blueprint import CONNECTOR
from composer.build.codegen.stage import stage
from composer.check.planning import plan
from composer.deploy.graphene import export as graphene
from tests.composer.build.images.support import is_listening
from tests.support import free_port, wait_until

GRADE = """
    from dataclasses import dataclass

    @dataclass
    class Day:
        day: int
        high: float
        note: str | None

    def process(day: Day, limit: float = 25) -> Day | tuple[Day, str] | None:
        if day.day == 3:
            raise ValueError("no third day")
        return (day, "hot") if day.high > limit else day if day.day % 2 == 0 else None
"""
DAYS = [{"day": n, "high": n + 0.5, "note": "dry" if n % 4 else None} for n in range(40)]
HOT = [day for day in DAYS if day["high"] > 30]
OTHERS = [day for day in DAYS if day["high"] <= 30 and day["day"] % 2 == 0]


def weather(project, **keys):
    project.write("grade.py", GRADE)
    project.write("days.csv", "day,temp,note\n" + "".join(f"{d['day']},{d['high']},{d['note'] or ''}\n" for d in DAYS))
    components = {
        "days": {"broker": "csv", "path": "days.csv", "mapping": {"high": "temp"}},
        "grade": {"brick": "grade.py", "options": {"limit": 30}},
        "hot": {"sink": "jsonl", "path": "hot.jsonl"},
        "others": {"sink": "jsonl", "path": "others.jsonl"},
    }
    return project.solution(components | keys, ["days -> grade -> others", "grade.hot -> hot"])


def export(file):
    checked = plan(file)
    staged = stage(checked, file.parent / "build")
    graphene.write(
        checked, {name: f"registry.example/{name}" for name in (*staged, CONNECTOR)}, file.parent / "graphene"
    )
    return file.parent / "graphene"


@contextmanager
def servers(folder):
    """Gives the dockerinfo for them."""
    info = json.loads((folder / "dockerinfo.json").read_text())
    services = yaml.safe_load((folder / "docker-compose.yml").read_text())["services"]
    with ExitStack() as stack:
        ours = [entry for entry in info["docker_info_list"] if entry["ip_address"] in services]
        for entry in ours:
            face = services[entry["ip_address"]]["environment"]["COMPOSER_GRAPHENE"]
            entry |= {"ip_address": "127.0.0.1", "port": free_port()}
            placed = {"GRAPHENE": face, "BLUEPRINT": folder / "blueprint.json", "ROOT": folder.parent}
            placed["LISTEN"] = f"127.0.0.1:{entry['port']}"
            env = os.environ | {f"COMPOSER_{key}": str(value) for key, value in placed.items()}
            log = stack.enter_context((folder.parent / f"{entry['container_name']}.log").open("w"))
            command = [sys.executable, "-P", folder.parent / "build" / entry["container_name"] / "wrapper.py"]
            stack.callback(stack.enter_context(subprocess.Popen(command, env=env, stderr=log)).terminate)
        wait_until(lambda: all(is_listening(entry["port"]) for entry in ours), "the servers")
        yield info
