import json
import sys

import pytest

from composer.build.images.image import Image
from composer.build.images.layers import write_layer
from composer.build.images.platforms import host_architecture
from composer.build.images.push import Pusher
from composer.build.images.survey import Survey, survey
from tests.composer.build.images.support import (
    HOST_BASE,
    NO_ENGINE,
    OWN_VERSION,
    build_archive,
    free_port,
    one_brick,
    write_wheel,
)

PYTHON = "{}.{}".format(*sys.version_info)
OFFICIAL = f"docker.io/library/python:{PYTHON}-slim"
OTHER = {"amd64": "arm64", "arm64": "amd64"}[host_architecture()]
BOTH = ("--platform", "linux/amd64,linux/arm64")
ELF_MACHINES = {"amd64": 62, "arm64": 183}


def imitation(architecture, python=PYTHON, mark=b""):
    """Laid out like the official image, with no bytecode. Nothing runs it."""
    files = {f"usr/local/lib/python{python}/{name}.py": b"x = 1\n" for name in ("os", "dataclasses")}
    files["usr/lib/libc.so.6"] = b"GLIBC_2.2.5 GLIBC_2.36 GLIBC_2.4" + mark
    settings = {"Env": ["PATH=/usr/local/bin:/usr/bin", "LANG=C.UTF-8"], "Entrypoint": ["other"]}
    return Image(architecture, settings, (write_layer("base", files),))


def publish(registry, *images):
    variants = [image.compressed() for image in images]
    return Pusher(registry.host).push({"python": variants}, [f"{PYTHON}-slim"]).digests["python"]


def locked_bases(project):
    return json.loads((project.root / "solution.lock").read_text())["bases"]


def test_the_default_base_is_locked_by_digest_until_it_is_updated(project, registry):
    one_brick(project)
    env, name = {"COMPOSER_BASE_REGISTRY": registry.host}, f"{registry.host}/python:{PYTHON}-slim"
    old = publish(registry, imitation(host_architecture()))
    first = build_archive(project, "--update", env=env)
    new = publish(registry, imitation(host_architecture(), mark=b"newer"))

    assert build_archive(project, "--locked", env=env).digests == first.digests
    assert locked_bases(project) == {OFFICIAL: old}
    assert f"FROM {name}@{old} " in (project.root / "build/make/Dockerfile").read_text()
    settings = first.config("make")["config"]
    assert ("LANG=C.UTF-8" in settings["Env"], settings["Entrypoint"]) == (True, [])
    assert f"usr/local/lib/python{PYTHON}/__pycache__/dataclasses.{sys.implementation.cache_tag}.pyc" in first.files(
        "make"
    )

    assert build_archive(project, "--update", env=env).digests != first.digests
    assert locked_bases(project) == {OFFICIAL: new}
    project.write("solution.lock", (project.root / "solution.lock").read_text().replace(OFFICIAL, name))  # as 0.1.0 did
    build_archive(project, "--locked", env=env)


def test_an_unreachable_default_gives_the_host_base_unless_one_is_named_or_locked(project):
    one_brick(project)
    closed = f"127.0.0.1:{free_port()}"
    env = {"COMPOSER_BASE_REGISTRY": closed, **NO_ENGINE}

    archive = build_archive(project, env=env)

    assert archive.said.count("The base is this machine's own Python.") == 1
    assert archive.config("make")["config"]["Labels"]["org.opencontainers.image.base.name"] == "host"
    assert list(locked_bases(project)) == ["host"]
    assert build_archive(project, "--locked", env=env).digests == archive.digests
    build = ("build", "solution.json", "--archive", "images.tar")
    assert "cannot be reached" in project.compose(*build, "--base-image", f"{closed}/mine", expect=1, env=env).stderr
    project.write("solution.lock", {"composer_lock": 1})
    assert "does not pin the base" in project.compose(*build, "--locked", expect=2, env=env).stderr
    project.write(
        "solution.lock", {"composer_lock": 1, "bases": {f"{closed}/python:{PYTHON}-slim": f"sha256:{'0' * 64}"}}
    )
    assert "cannot be reached" in project.compose(*build, expect=1, env=env).stderr


def test_every_native_library_is_of_its_images_architecture(project, registry):
    one_brick(project, "import yaml\ndef process():\n    yield 1\n", requirements=["pyyaml"])
    publish(registry, imitation("amd64"), imitation("arm64"))

    archive = build_archive(project, *BOTH, env={"COMPOSER_BASE_REGISTRY": registry.host})

    for architecture, machine in ELF_MACHINES.items():
        assert archive.config("make", architecture)["architecture"] == architecture
        native = {name: text for name, text in archive.files("make", architecture).items() if text[:4] == b"\x7fELF"}
        assert {"grpc", "yaml", "msgspec"} <= {name.split("/")[3] for name in native}
        assert {int.from_bytes(text[18:20], "little") for text in native.values()} == {machine}


def test_a_brick_for_another_machine_builds_and_a_missing_wheel_is_named(project, registry):
    machine = {"amd64": "x86_64", "arm64": "aarch64"}[OTHER]
    write_wheel(project.root / "wheels", "board", tag=f"py3-none-manylinux_2_17_{machine}")
    code = """
        from collections.abc import Iterator
        from dataclasses import dataclass
        import board.pins
        from board import Sensor, fast

        class Probe(Sensor): ...

        @dataclass
        class Reading:
            value: float
            raw: board.Frame | None

        @fast(cache=True)
        def process(pin: int = board.pins.D4) -> Iterator[Reading]:
            yield Reading(Probe(pin).read(), None)
    """
    one_brick(project, code, requirements=["-f wheels", f"board=={OWN_VERSION}"], options={"pin": 7})
    publish(registry, imitation("amd64"), imitation("arm64"))
    env = {"COMPOSER_BASE_REGISTRY": registry.host, **NO_ENGINE}

    archive = build_archive(project, "--platform", f"linux/{OTHER}", env=env)

    assert "needs a container" in archive.said
    assert "opt/composer/packages/board.py" in archive.files("make")
    assert "double value" in (project.root / "build/make/make.proto").read_text()
    refusal = project.compose("build", "solution.json", "--archive", "images.tar", *BOTH, expect=2, env=env).stderr
    assert "make: the requirements cannot be met" in refusal
    assert "board" in refusal.partition("cannot be met")[2]


@pytest.mark.parametrize(
    ("keys", "options", "words"),
    [
        ({}, ("--platform", f"linux/{OTHER}"), f"linux/{OTHER} is wanted. Name another base"),
        ({"system_packages": ["jq"]}, (), "has no apt-get"),
        ({}, ("--locked",), "solution.lock is missing"),
    ],
)
def test_what_the_host_base_cannot_do_is_refused(project, keys, options, words):
    one_brick(project, **keys)
    done = project.compose("build", "solution.json", *HOST_BASE, "--archive", "images.tar", *options, expect=2)
    assert words in done.stderr


def test_a_component_may_have_its_own_base_and_python(project, registry):
    publish(registry, imitation(host_architecture(), python="3.12" if PYTHON != "3.12" else "3.13"))
    one_brick(project, base_image=f"{registry.host}/python:{PYTHON}-slim")

    archive = build_archive(project, *HOST_BASE)

    own_tag = "cpython-312" if PYTHON != "3.12" else "cpython-313"
    assert any(own_tag in name and name.endswith(".so") for name in archive.files("make"))
    assert not any(own_tag in name for name in archive.files("show"))
    one_brick(project, base_image=f"{registry.host}/python:{PYTHON}-slim", python=PYTHON)
    done = project.compose("build", "solution.json", *HOST_BASE, "--archive", "images.tar", expect=2)
    assert f'but "python" is {PYTHON}' in done.stderr


def test_the_survey_finds_the_python_on_the_path_and_musl():
    files = {"usr/lib/python3.11/os.py": b"", "opt/conda/lib/python3.13/os.py": b"", "lib/ld-musl-x86_64.so.1": b""}
    base = Image("amd64", {"Env": ["PATH=/opt/conda/bin:/usr/bin"]}, (write_layer("base", files),))
    assert survey(base) == Survey("3.13", "opt/conda/lib/python3.13", "unknown-linux-musl", apt=False)
