"""The operating commands on containers. With COMPOSER_TEST_SWARM=1 and this file alone, on Swarm too."""

import json
import os

from tests.composer.build.images.support import HOST_BASE, run
from tests.containers.test_swarm import swarm  # noqa: F401
from tests.support import wait_until

BRICKS = """
    import os, time

    from broker_runtime import BrickBase

    class Numbers(BrickBase):
        sent = 0

        def process(self):
            for number in range(self.sent, 3):
                self.adapter.emit_new_packet(number)
            self.sent = 3
            self.adapter.checkpoint()
            while not self.adapter.terminated:
                time.sleep(0.1)

    def picky(number, mended):
        print("got", number)
        if number == 1 and not os.listdir(mended):
            raise ValueError("not yet")
        return number
"""


def write_picky(project, **keys):
    project.write("bricks.py", BRICKS)
    (project.root / "mended").mkdir(exist_ok=True)
    components = {
        "numbers": {"brick": "bricks.py:Numbers", "live": True},
        "picky": {"brick": "bricks.py:picky", "files": {"mended": "mended"}},
        "out": {"sink": "jsonl", "path": "out/numbers.jsonl"},
    }
    project.solution(components, ["numbers -> picky -> out"], name="weather", **keys)


def operate(project, *where):
    """On a deployment of that solution, which has just been started."""

    def compose(verb, *words, **options):
        return project.compose(
            verb, "solution.json", *words, *where, env={"COMPOSER_BASE_IMAGE": HOST_BASE[1]}, **options
        )

    output = project.root / "out/numbers.jsonl"
    wait_until(lambda: output.exists() and project.jsonl(output) == [0, 2], "the first output")
    assert "picky | got 2" in compose("logs", "picky").stdout.splitlines()
    # The engine reads stdout and stderr apart, so either may have the last line.
    assert compose("logs", "picky", "--tail", "1").stdout in ("picky | got 2\n", "picky | ValueError: not yet\n")
    assert "is stopped" in compose("stop").stderr
    assert [json.loads(line)["payload"] for line in compose("letters").stdout.splitlines()] == [1]

    project.write("mended/now", "")
    assert "weather finished" in compose("replay").stderr
    assert project.jsonl(output) == [0, 2, 1]
    history = json.loads(compose("history", "--json").stdout)
    assert [(entry["outcome"], entry["replay"]) for entry in history] == [("stopped", False), ("finished", True)]


def test_on_compose_with_a_folder_for_state(project, containers):
    write_picky(project, state="kept")
    containers.compose_up("--detach")
    operate(project, "--on", "compose")
    assert (project.root / "kept/checkpoint").exists() and not (project.root / "dead-letters").exists()


if os.environ.get("COMPOSER_TEST_SWARM"):  # an engine is put in a swarm only once for all tests

    def test_on_swarm(project, containers, swarm):
        write_picky(project)
        deploy = project.compose("export", "swarm", "solution.json", *HOST_BASE).stdout.splitlines()[-1]
        run("sh", "-c", deploy)
        operate(project, "--on", "swarm")
        run("sh", "-c", deploy)

        def status():
            return json.loads(project.compose("status", "solution.json", "--on", "swarm", "--json").stdout)

        wait_until(lambda: status()["state"] == "running", "the run to go on")
        assert status()["endless"] and project.jsonl("out/numbers.jsonl") == [0, 2, 1]
        assert (
            b"noexec"
            not in containers["picky"]
            .exec_run(["python3", "-c", "print([it for it in open('/proc/mounts') if ' /tmp ' in it])"])
            .output
        )
