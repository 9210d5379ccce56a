"""A built folder under `docker compose up` alone, with no `compose` to watch over it."""

import shutil
import time

from tests.composer.build.images.support import run
from tests.support import wait_until

TICKS = """
    import itertools, time

    def process(stage=""):
        for _ in itertools.count():
            yield stage
            time.sleep(0.05)
"""
# Docker restarts a member that dies after its farewell, when the connector has left.
ROWS = """
    import os, sys

    class DiesAtTheLastFlush:
        def write(self, text): return len(text)
        def flush(self): os._exit(137)

    class Brick:
        OPTIONS = {"word": "", "folder": ""}

        def process(self, packet):
            if packet["n"] == "fail":
                raise SystemExit("gave up")
            return {"word": self.options["word"], "seen": open(self.options["folder"] + "/.env").read()}

        def teardown(self):
            sys.stdout = DiesAtTheLastFlush()
"""


def test_a_failure_is_the_connectors_status_nothing_lingers_and_env_stays_hidden(project, containers):
    project.write("rows.csv", "n\nfail\n")
    project.write("brick.py", ROWS)
    components = {
        "rows": {"broker": "csv", "path": "rows.csv"},
        "brick": {"brick": "brick.py", "options": {"word": "${WORD}"}, "files": {"folder": "."}},
        "out": {"sink": "jsonl", "path": "out.jsonl"},
    }
    project.solution(components, ["rows -> brick -> out"])
    containers.build()
    project.write(".env", "WORD='q${s}r'\nOTHER=hush\n")

    containers.docker_compose("up")
    assert containers.wait()["connector"] == 1
    assert containers.logs().count("The run failed") == 1

    (project.root / "rows.csv").write_text("n\nfine\n")
    began = time.monotonic()
    containers.docker_compose("up")
    assert set(containers.wait().values()) == {0}
    assert time.monotonic() - began < 110  # a member waits ten minutes for a connector that may yet come
    assert containers["brick"].attrs["RestartCount"] == 1
    assert project.jsonl("out.jsonl") == [{"word": "q${s}r", "seen": ""}]
    read = ("run", "--rm", "--no-deps", "out", "python3", "-c", "print(open('/data/out/path/.env').read())")
    assert containers.docker_compose(*read).stdout.strip() == ""

    (project.root / "rows.csv").write_text("n\nfail\n")
    assert containers.docker_compose("up", "--exit-code-from", "connector", check=False).returncode == 1


def test_two_copies_of_one_build_share_nothing_and_outlive_their_connectors(project, containers, engine):
    project.write("ticks.py", TICKS)
    ticks = {"brick": "ticks.py", "live": True, "options": {"stage": "${STAGE}"}}
    project.solution({"ticks": ticks, "out": {"sink": "jsonl", "path": "out/ticks.jsonl"}}, ["ticks -> out"])
    containers.build()
    copies = {stage: project.root / f"{stage}-{containers.solution_id}" for stage in ("prod", "dev")}

    def written(stage):
        file = copies[stage] / "out/ticks.jsonl"
        return file.read_text().split() if file.exists() else []

    def moves_on(stage):
        before = len(written(stage))
        wait_until(lambda: len(written(stage)) > before + 40, seconds=120)

    def connector_of(stage):
        labels = [f"com.docker.compose.project={copies[stage].name}", "composer.member=connector"]
        return engine.containers.list(filters={"label": labels})[0]

    for stage, folder in copies.items():
        for name in (".composer", "out", "dead-letters"):
            shutil.copytree(project.root / name, folder / name)
        for name in ("docker-compose.yml", "blueprint.json"):
            shutil.copy(project.root / name, folder)
        (folder / ".env").write_text(f"STAGE={stage}\n")
    run("docker", "compose", "up", "-d", "connector", "out", cwd=copies["prod"])
    for stage in ("dev", "prod"):
        run("docker", "compose", "up", "-d", cwd=copies[stage])
    for stage in copies:
        moves_on(stage)
    networks = [connector_of(stage).attrs["NetworkSettings"]["Networks"].keys() for stage in copies]
    assert networks[0].isdisjoint(networks[1])
    assert "is not running" in project.compose("stop", "solution.json").stderr

    [process] = [row[1] for row in connector_of("prod").top()["Processes"] if row[-1].endswith("--attended")]
    run("kill", "-KILL", process)
    moves_on("prod")
    assert connector_of("prod").attrs["RestartCount"] == 0
    run("kill", "-KILL", connector_of("dev").attrs["State"]["Pid"])
    moves_on("dev")

    assert {stage: set(written(stage)) for stage in copies} == {"prod": {'"prod"'}, "dev": {'"dev"'}}
