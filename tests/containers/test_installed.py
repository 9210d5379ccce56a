"""Composer, installed outside the checkout, does the main job."""

import os
import subprocess
import sys

from uv import find_uv_bin

from tests.composer.build.images.support import HOST_BASE
from tests.conftest import REPOSITORY
from tests.containers.weather import result, write_weather


def test_from_a_wheel(project, containers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}

    def run(*command):
        subprocess.run(command, cwd=project.root, env=environment, check=True)

    run(find_uv_bin(), "build", "--quiet", "--wheel", "--out-dir", folder, REPOSITORY)
    run(find_uv_bin(), "venv", "--quiet", "--python", sys.executable, folder / "venv")
    run(find_uv_bin(), "pip", "install", "--quiet", "--python", folder / "venv", *folder.glob("*.whl"))
    compose = folder / "venv/bin/compose"
    run(compose, "init", folder / "starter")
    run(compose, "validate", folder / "starter/solution.json")

    expected = write_weather(project)
    run(compose, "build", "solution.json", *HOST_BASE)
    containers.docker_compose("up")
    assert result(project) == expected
