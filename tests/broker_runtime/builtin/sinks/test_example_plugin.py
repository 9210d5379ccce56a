import json
import os
import subprocess
import sys

import pytest

from tests.conftest import REPOSITORY

EXAMPLE = REPOSITORY / "examples/plugin"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    install = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable, "--target", folder, EXAMPLE]
    subprocess.run(install, check=True, capture_output=True)
    return {"PYTHONPATH": str(folder)}


def test_it_passes_the_conformance_suite(installed):
    command = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", EXAMPLE]
    result = subprocess.run(command, env=os.environ | installed, capture_output=True, text=True)
    assert result.returncode == 0 and "15 passed, 1 skipped" in result.stdout, result.stdout


def test_a_solution_finds_it_by_its_entry_points(project, installed):
    project.write("in/a.json", {"id": 1})
    project.solution({"a": {"broker": "folder", "path": "in"}, "b": {"sink": "folder", "path": "out/b"}}, ["a -> b"])
    assert 'There is no broker "folder"' in project.compose("validate", "solution.json", expect=2).stderr
    project.compose("run", "solution.json", env=installed)
    assert [json.loads(file.read_text()) for file in project.root.glob("out/b/*.json")] == [{"id": 1}]
