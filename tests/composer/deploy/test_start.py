"""What a run imports before its first packet, and that a forked process is like any other."""

import json
import os
import subprocess
import sys
from contextlib import closing

import pytest

from broker_runtime.system.child import Child, process_group
from composer.deploy.local.fork_server import PRELOADED
from composer.deploy.local.forking import READ_AT_START, Forked, Forks
from composer.tuning import ENVIRONMENT

MEND = "Every run pays for this. Import it in the function that needs it."
# Each of these takes milliseconds, and few runs need it.
SLOW = {"argparse", "email", "http", "importlib.metadata", "multiprocessing", "sqlite3", "statistics", "tarfile"}
SLOW |= {"tomllib", "unittest", "urllib.request", "xml", "zipfile", "zoneinfo", "pdb", "difflib"}
IMPORTING = """
import importlib, json, os, sys, threading
before, read = set(sys.modules), []

class Watched(dict):
    def __getitem__(self, name):
        read.append(name.decode())
        return super().__getitem__(name)

os.environ._data = Watched(os.environ._data)
for name in sys.argv[1:]:
    importlib.import_module(name)
print(json.dumps([sorted(set(sys.modules) - before), sorted(set(read)), threading.active_count()]))
"""


def importing(*names):
    command = [sys.executable, "-P", "-c", IMPORTING, *names]
    modules, variables, threads = json.loads(subprocess.check_output(command, env={}))
    return set(modules), variables, threads


def libraries(modules):
    tops = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    return {name for name in tops if not name.startswith(("_", "cython", "grpc_"))} - {"typing_extensions"}


def own(modules):
    return [name for name in modules if name.startswith(("composer", "broker_runtime"))]


def test_the_fork_server_starts_before_any_slow_import():
    modules, _, _ = importing("composer.__main__", "composer.deploy.local.forking")
    assert not modules & {"broker_runtime", "logging", "pathlib", "typing"}, MEND


def test_the_command_line_imports_next_to_nothing_before_it_knows_the_command():
    modules, _, _ = importing("composer.cli.main", "composer.deploy.local.forking")
    assert libraries(modules) == {"click", "composer"}, MEND
    assert len(own(modules)) <= 30, MEND


def test_run_imports_no_target_and_no_library_that_it_may_not_need():
    modules, _, _ = importing("composer.cli.main", "composer.workflows.run")
    assert libraries(modules) <= {"broker_runtime", "click", "composer", "msgspec", "ormsgpack", "platformdirs"}, MEND
    others = ("composer.build.images", "composer.deploy.d", "composer.deploy.kubernetes", "composer.studio")
    assert {name for name in modules if name.startswith(others)} <= {"composer.deploy.dead_letters"}, MEND
    assert not modules & (SLOW | {"asyncio", "ssl"}), MEND
    assert len(own(modules)) <= 190, MEND


def test_a_member_imports_no_extension_and_nothing_that_a_fork_would_get_wrong():
    modules, variables, threads = importing(*PRELOADED)
    assert libraries(modules) <= {"broker_runtime", "cloudpickle", "grpc", "msgspec", "ormsgpack"}, MEND
    assert not {name for name in modules if name.startswith(("broker_runtime.builtin", "broker_runtime.books"))}, MEND
    assert not modules & (SLOW | {"asyncio", "ssl"}), MEND
    assert len(own(modules)) <= 210, MEND
    assert threads == 1 and "secrets" not in modules
    assert not [name for name in variables if not name.startswith(READ_AT_START)]


DESCRIBE = """
import json, os, signal, sys
from broker_runtime.system import process

def shown(name):
    return open(f"/proc/self/{name}").read()

print("to stderr", file=sys.stderr)
print(json.dumps([
    __name__, sys.argv, sys.orig_argv, sys.path, hash("text"), os.getcwd(), dict(os.environ), sys.stdin.read(),
    shown("cmdline"), shown("environ"), os.getpgid(0), sorted(os.listdir("/proc/self/fd")), sys.stdout.seekable(),
    str(signal.getsignal(signal.SIGINT)), process._STARTED_IN, process._STARTED_WITH,
]))
sys.exit(7)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks them")
def test_a_forked_process_is_like_one_that_was_started_and_an_unlike_one_is_not_forked(tmp_path):
    (tmp_path / "describe.py").write_text(DESCRIBE)
    command, kinds = [sys.executable, "-P", str(tmp_path / "describe.py"), "é"], []
    usual = ENVIRONMENT | os.environ | {"COMPOSER_REPLICA": "3"}

    def start(launch, env):
        def noting(*arguments, **options):
            kinds.append(type(process := launch(*arguments, **options)))
            return process

        out, err = [], []
        child = Child(
            command, env=env, folder=tmp_path, group=group, stdout=out.extend, stderr=err.extend, launch=noting
        )
        return child, out, err

    with process_group() as group:
        with closing(Forks([sys.executable] * 2)) as server:
            started = [start(server.launch, usual), start(subprocess.Popen, usual)]
            started.append(start(server.launch, usual | {"TZ": "Asia/Kathmandu"}))
        assert [child.wait() for child, _, _ in started] == [7, 7, 7]
    assert kinds == [Forked, subprocess.Popen, subprocess.Popen]
    (_, forked, errors), (_, plain, _), _ = started
    assert json.loads(forked[0]) == json.loads(plain[0]) and errors == [b"to stderr"]
