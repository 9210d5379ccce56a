import json
import os
import platform
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import settings

REPOSITORY = Path(__file__).parent.parent
SAMPLES = REPOSITORY.parent / "shared" / "samples"
INPUTS = REPOSITORY / "tests" / "inputs"
AT_THE_END = "composer/commands"  # in pytest's cache, which the workers share
SLOW_FIXTURES = {"require", "samples", "postgresql", "mariadb", "mysql", "pgbouncer", "s3", "flow", "installed"}
SLOW_PATHS = (
    "tests/containers/",
    "tests/released/",
    "tests/composer/build/images/",
    "tests/broker_runtime/builtin/net/test_kafka",
    "tests/broker_runtime/engine/state/test_generated",
    "tests/broker_runtime/engine/state/test_libraries",
)
QUICK_WITH_A_PROJECT = (  # elsewhere, a test with a project starts whole runs
    "tests/composer/spec/",
    "tests/composer/check/",
    "tests/composer/build/",
    "tests/composer/deploy/",
    "tests/composer/testing/",
)

os.environ.setdefault("TESTCONTAINERS_RYUK_DISABLED", "true")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def is_quick(item):
    """It needs no server, container or outside file, and starts few runs or none."""
    parameters = getattr(item, "callspec", None)
    fixtures = {*item.fixturenames, *(parameters.id.split("-") if parameters else ())}
    if fixtures & SLOW_FIXTURES or item.nodeid.startswith(SLOW_PATHS):
        return False
    return "project" not in fixtures or item.nodeid.startswith(QUICK_WITH_A_PROJECT)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not os.environ.get("COMPOSER_TEST_KILLS"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]
    for item in filter(is_quick, items):
        item.add_marker("quick")
    # Files that use containers take minutes, so they start first, and the workers end together.
    slow = {item.path for item in items if {"engine", "cluster"} & set(item.fixturenames)}
    items.sort(key=lambda item: ("containers" not in item.path.parts, item.path not in slow))


def pytest_sessionfinish(session):
    config = session.config
    if not hasattr(config, "workerinput"):
        for command in config.cache.get(AT_THE_END, []):
            subprocess.run(command.split(), capture_output=True, timeout=120)
        config.cache.set(AT_THE_END, [])


class Project:
    """A user's folder, and the `compose` command run in it."""

    def __init__(self, root):
        self.root = root

    def write(self, path, content):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            file.write_bytes(content)
        else:
            text = textwrap.dedent(content).lstrip("\n") if isinstance(content, str) else json.dumps(content, indent=2)
            file.write_text(text)
        return file

    def solution(self, components, connections, name="test", **keys):
        return self.write("solution.json", {"name": name, "components": components, "connections": connections, **keys})

    def start(self, *arguments, env=None, **options):
        command = [sys.executable, "-m", "composer", *map(str, arguments)]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        return subprocess.Popen(command, cwd=self.root, env={**os.environ, **(env or {})}, **options)

    def compose(self, *arguments, expect=0, env=None, timeout=240):
        with self.start(*arguments, env=env) as process:
            try:
                stdout, stderr = process.communicate(timeout=timeout)
            finally:
                process.kill()
        assert expect is None or process.returncode == expect, f"exit {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def jsonl(self, path):
        return [json.loads(line) for line in (self.root / path).read_text().splitlines()]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session")
def samples():
    """Other people's real files, as an extra: what a test checks on them, another checks on inputs of its own."""
    if not SAMPLES.is_dir():
        pytest.skip("the folder of outside sample files is not beside the project")
    return SAMPLES


@pytest.fixture(scope="session")
def require():
    """require(found, "what"): skips on a machine that lacks it, but fails in CI, if it can be had there."""

    def check(found, what, x86_only=False):
        if not found:
            can_be_had = not x86_only or platform.machine() == "x86_64"
            (pytest.fail if os.environ.get("CI") and can_be_had else pytest.skip)(f"this test needs {what}")
        return found

    return check
