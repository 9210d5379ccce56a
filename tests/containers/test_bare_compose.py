"""A built folder under `docker compose up` alone, with no `compose` to watch over it."""

import time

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
