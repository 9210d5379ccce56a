"""Several deployments of one solution on one engine."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from composer.deploy.names import solution_id
from composer.selection import PROFILE
from tests.composer.build.images.support import HOST_BASE, run
from tests.containers.conftest import Containers
from tests.support import wait_until

TICKS = """
    import os, pathlib, time

    def process(stage, table):
        while True:
            powers = pathlib.Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0]
            yield f"{stage}:{pathlib.Path(table, 'word.txt').read_text()}:{os.getuid()}:{int(powers, 16)}"
            time.sleep(0.05)
"""


def write_ticks(project, **keys):
    project.write("ticks.py", TICKS)
    project.write("table/word.txt", "word")
    ticks = {"brick": "ticks.py", "live": True, "options": {"stage": "${STAGE}"}, "files": {"table": "table"}}
    project.write("same.py", "def process(tick):\n    return tick\n")
    components = {"ticks": ticks, "same": {"brick": "same.py"}, "out": {"sink": "jsonl", "path": "out/ticks.jsonl"}}
    project.solution(components, ["ticks -> same -> out"], **keys)


def written(file):
    return file.read_text().replace('"', "").split() if file.exists() else []


def moves_on(file):
    before = len(written(file))
    wait_until(lambda: len(written(file)) > before + 40, file)


@pytest.fixture
def elsewhere():
    """A folder that another user can reach, unlike pytest's own."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)  # noqa: PTH101
        yield Path(folder)


def as_owner(*command, cwd):
    """Where the tests run as root, as a user who has only that folder, and is in Docker's group."""
    uid, docker = cwd.stat().st_uid, Path("/var/run/docker.sock")
    other = {"user": uid, "group": uid, "extra_groups": [docker.stat().st_gid]} if uid != os.getuid() else {}
    run(*command, cwd=cwd, env={"HOME": str(cwd)} if other else {}, **other)


def test_two_copies_of_a_bundle_share_nothing_and_outlive_their_connectors(project, containers, engine, elsewhere):
    write_ticks(project)
    project.write(".env", "STAGE=hush-hush")
    project.write("table/.env", "ALSO=hush-hush")
    said = project.compose("bundle", "solution.json", *HOST_BASE, "--out", "shipped").stdout
    assert "# set STAGE" in said and "../" not in (project.root / "shipped/docker-compose.yml").read_text()
    for file in (it for it in (project.root / "shipped").rglob("*") if it.is_file() and it.name != "images.tar"):
        assert not [it for it in ("hush-hush", str(project.root), "PRIVATE KEY") if it in file.read_text()], file

    uid = os.getuid() or 1234
    copies = {stage: elsewhere / f"{stage}-{containers.solution_id}" for stage in ("prod", "dev")}
    for stage, folder in copies.items():
        shutil.copytree(project.root / "shipped", folder)
        (folder / ".env").write_text(f"STAGE={stage}\n")
        run("chown", "-R", str(uid), folder)
    shutil.rmtree(project.root / "table")
    as_owner("docker", "load", "-i", "images.tar", cwd=copies["prod"])
    as_owner("docker", "compose", "up", "-d", "connector", "out", cwd=copies["prod"])  # its source is late
    for stage in ("dev", "prod"):
        as_owner("docker", "compose", "up", "-d", cwd=copies[stage])
    outputs = {stage: folder / "out/ticks.jsonl" for stage, folder in copies.items()}
    for output in outputs.values():
        moves_on(output)

    def connector_of(stage):
        labels = [f"com.docker.compose.project={copies[stage].name}", "composer.member=connector"]
        return engine.containers.list(filters={"label": labels})[0]

    prod, dev = (connector_of(stage).attrs["NetworkSettings"]["Networks"].keys() for stage in copies)
    assert prod.isdisjoint(dev)
    assert len({(folder / ".composer/keys/member/ca.pem").read_text() for folder in copies.values()}) == 2
    assert "is not running" in project.compose("stop", "solution.json").stderr

    [process] = [row[1] for row in connector_of("prod").top()["Processes"] if row[-1].endswith("--attended")]
    run("kill", "-KILL", process)
    run("kill", "-KILL", connector_of("dev").attrs["State"]["Pid"])
    for stage, output in outputs.items():
        moves_on(output)
        assert connector_of(stage).attrs["RestartCount"] == (stage == "dev")
        as_owner("docker", "compose", "stop", cwd=copies[stage])
        assert set(written(output)) == {f"{stage}:word:{uid}:0"}
        assert output.stat().st_uid == uid
    assert set(containers.wait().values()) == {0}
    again = project.compose("bundle", "solution.json", "--out", copies["dev"], expect=2)
    assert "holds that deployment's keys" in again.stderr


def test_two_profiles_run_side_by_side(project, engine, monkeypatch):
    write_ticks(project, profiles={"dev": {}, "prod": {"components": {"out": {"path": "prod/ticks.jsonl"}}}})
    project.write(".env", "STAGE=dev")
    project.write("prod.env", "STAGE=prod")
    dev, prod = Containers(project, engine), Containers(project, engine)
    for name, own in {"dev": dev, "prod": prod}.items():
        with monkeypatch.context() as chosen:
            chosen.setenv(PROFILE, name)
            own.solution_id = solution_id(project.root / "solution.json")
    try:
        dev.compose_up("--detach", "--profile", "dev")
        prod.build("--profile", "prod", "--env-file", "prod.env")
        run("docker", "compose", "up", "-d", cwd=project.root / "build/profile.prod")
        moves_on(project.root / "prod/ticks.jsonl")
        first, second = (
            {*found["NetworkSettings"]["Networks"], *(mount["Source"] for mount in found["Mounts"])}
            for found in (it["connector"].attrs for it in (dev, prod))
        )
        assert first.isdisjoint(second)
        project.compose("stop", "solution.json", "--profile", "prod")
        assert set(prod.wait().values()) == {0}
        moves_on(project.root / "out/ticks.jsonl")
    finally:
        for own in (dev, prod):
            own.remove()
        shutil.rmtree(project.root / "build", ignore_errors=True)

    stages = [{it.split(":")[0] for it in written(project.root / f"{out}/ticks.jsonl")} for out in ("out", "prod")]
    assert stages == [{"dev"}, {"prod"}]
