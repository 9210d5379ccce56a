import dataclasses
import json
import shutil

import pytest
import yaml

from broker_runtime.data.blueprint import read_blueprint
from composer.deploy.docker import compose, swarm
from tests.composer.build.images.support import run
from tests.composer.deploy.conftest import AWKWARD_TEXT

PROGRAMS = {"2": ["docker", "compose"], "1.29": ["docker-compose"]}


def by_member(config):
    return {service["labels"]["composer.member"]: service for service in config["services"].values()}


def sources(service):
    volumes = [
        it.split(":")[:2] if isinstance(it, str) else (it.get("source"), it["target"]) for it in service["volumes"]
    ]
    return {target.replace("$$", "$"): source and source.replace("$$", "$") for source, target in volumes}


@pytest.mark.parametrize("version", PROGRAMS)
def test_compose_reads_what_was_meant(planned, project, require, version):
    require(shutil.which(PROGRAMS[version][0]), f"Compose {version}")
    plan, images = planned()
    out = project.root / "elsewhere"
    compose.write(plan, images, out)

    services = by_member(yaml.safe_load(run(*PROGRAMS[version], "config", cwd=out).stdout))

    work = services["work.1"]["environment"]
    assert (work["TEXT"].replace("$$", "$"), work["NUMBER"], work["SWITCH"]) == (AWKWARD_TEXT, "1e3", "on")
    assert [name for name in services if "API_TOKEN" in services[name]["environment"]] == ["work.0", "work.1"]
    assert (work["API_TOKEN"], work["LEVEL"], work["COMPOSER_REPLICA"]) == ("hush-hush", None, "1")
    for member in ("work.0", "1st_Rows"):
        assert str(project.root / "data" / "$in.csv") in sources(services[member]).values()
    assert [name for name in services if "/composer/state" in sources(services[name])] == ["connector"]
    assert [name for name in services if services[name].get("ports")] == ["connector"]
    assert sources(services["x" * 63])[f"/data/{'x' * 63}/path/.composer"] is None
    assert services["work.0"]["deploy"]["resources"]["reservations"]["devices"][0]["count"] == 1
    assert read_blueprint(out / "blueprint.json").node("work").image == "localhost/image:1"


def test_no_generated_file_holds_a_variables_value(planned, project):
    plan, images = planned()
    compose.write(plan, images, project.root)
    swarm.write(plan, images, project.root / "build" / "swarm")

    assert not [path for path in project.root.rglob("*") if path.is_file() and b"hush-hush" in path.read_bytes()]


def test_solutions_of_one_name_in_folders_of_one_name_share_nothing(planned, project):
    plan, images = planned()
    written = []
    for parent in ("first", "second", "first"):
        folder = project.root / parent / f"{project.root.name}-app"
        compose.write(dataclasses.replace(plan, file=folder / "solution.json"), images, folder)
        written.append(yaml.safe_load((folder / "docker-compose.yml").read_text()))
    first, second, first_again = written

    assert not first["services"].keys() & second["services"].keys()
    assert first["networks"] != second["networks"]
    assert first_again == first


def test_docker_reads_the_stack_file(planned, project, require):
    require(shutil.which("docker"), "Docker")
    plan, images = planned()
    swarm.write(plan, images, project.root / "swarm")

    stack = yaml.safe_load(run("docker", "stack", "config", "-c", project.root / "swarm" / "stack.yml").stdout)

    services = by_member(stack)
    assert services["work.0"]["environment"]["TEXT"] == AWKWARD_TEXT
    assert [secret["target"] for secret in services["no"]["secrets"]] == [
        f"/composer/keys/{name}.pem" for name in ("ca", "cert", "key")
    ]
    assert [name for name in services if not services[name]["deploy"].get("placement")] == ["no"]
    assert "authority" not in json.dumps(stack)


@pytest.mark.parametrize(
    ("engine_has", "expected"),
    [
        ("seccomp", ("1000:1000", None, [])),
        ("rootless", ("0:0", None, [])),
        ("userns", ("1000:1000", "host", [])),
        ("selinux", ("1000:1000", None, ["label:disable"])),
    ],
)
def test_containers_can_read_their_builders_files_on_each_kind_of_engine(
    planned, project, monkeypatch, engine_has, expected
):
    plan, images = planned()
    for name in ("getuid", "getgid"):
        monkeypatch.setattr(f"os.{name}", lambda: 1000)
    for module in ("compose", "spelling"):
        monkeypatch.setattr(f"composer.deploy.docker.{module}.isolation", lambda: {engine_has})
    compose.write(plan, images, project.root)
    connector = by_member(yaml.safe_load((project.root / compose.FILE).read_text()))["connector"]
    assert (connector["user"], connector.get("userns_mode"), connector["security_opt"][1:]) == expected
