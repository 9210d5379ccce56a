"""Composer, installed outside the checkout, does the main job."""

import os
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.composer.build.images.support import HOST_BASE
from tests.conftest import REPOSITORY
from tests.containers.weather import result, write_weather


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_from_a_wheel_or_a_git_url(source, project, containers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}

    def run(*command):
        subprocess.run(command, cwd=project.root, env=environment, check=True)

    if source == "wheel":
        run(find_uv_bin(), "build", "--quiet", "--wheel", "--out-dir", folder, REPOSITORY)
        [package] = folder.glob("*.whl")
    else:
        git = ["git", f"--git-dir={folder}/repository", f"--work-tree={REPOSITORY}", "-c", "user.name=test"]
        run("git", "init", "--quiet", "--bare", folder / "repository")
        run(*git, "add", "--all")
        run(*git, "-c", "user.email=test@example.com", "commit", "--quiet", "--message=Add all")
        package = f"brick-composer @ git+file://{folder}/repository"
    run(find_uv_bin(), "venv", "--quiet", "--python", sys.executable, folder / "venv")
    run(find_uv_bin(), "pip", "install", "--quiet", "--python", folder / "venv", package)
    compose = folder / "venv/bin/compose"
    run(compose, "init", folder / "starter")
    run(compose, "validate", folder / "starter/solution.json")

    expected = write_weather(project)
    if source == "wheel":
        run(compose, "build", "solution.json", *HOST_BASE)
        containers.docker_compose("up")
    else:  # the same files are installed, so containers would show nothing more
        run(compose, "run", "solution.json")
    assert result(project) == expected
