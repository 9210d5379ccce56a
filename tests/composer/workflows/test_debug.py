"""`compose run --debug`, in a real pseudo-terminal."""

import fcntl
import os
import pty
import select
import termios
import time
from contextlib import contextmanager, suppress

STEP = """
    def process(row):
        breakpoint()
        return row
"""


class Terminal:
    def __init__(self, end):
        self.end, self.unread = end, ""

    def until(self, text):
        """Returns all that was shown before it."""
        deadline = time.monotonic() + 90
        while text not in self.unread:
            assert time.monotonic() < deadline, self.unread
            if select.select([self.end], [], [], 1)[0]:
                with suppress(OSError):
                    self.unread += os.read(self.end, 65536).decode(errors="replace")
                    continue
                raise AssertionError(self.unread)
        before, _, self.unread = self.unread.partition(text)
        return before

    def type(self, line):
        os.write(self.end, f"{line}\n".encode())


@contextmanager
def debugging(project):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    own_it = {"start_new_session": True, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
    with project.start("run", "--debug", "solution.json", env={"TERM": "dumb"}, **streams, **own_it) as run:
        os.close(theirs)
        try:
            yield run, Terminal(ours)
        finally:
            run.kill()
            os.close(ours)


def flow(project, **steps):
    project.write("rows.csv", "id\n1\n2\n")
    components = {"rows": {"broker": "csv", "path": "rows.csv"}, **steps, "out": {"sink": "jsonl", "path": "out.jsonl"}}
    project.solution(components, [" -> ".join(components)])


def test_it_stops_at_a_breakpoint_takes_input_and_goes_on(project):
    step = project.write("step.py", STEP)
    project.write("first.py", "def process(row):\n    return row\n")
    flow(project, first={"brick": "first.py"}, step={"brick": "step.py", "replicas": 2, "timeout": "10ms"})
    with debugging(project) as (run, terminal):
        assert f"> {step}(" in terminal.until("(Pdb) ")
        terminal.type("p int(row['id']) + 1000")
        assert "1001" in terminal.until("(Pdb) ")
        terminal.type("row['seen'] = True")
        terminal.until("(Pdb) ")
        terminal.type("c")
        terminal.until("(Pdb) ")
        terminal.type("c")
        terminal.until("finished.")
        assert run.wait(60) == 0
    assert [row.get("seen") for row in project.jsonl("out.jsonl")] == [True, None]


def test_a_failed_call_can_be_examined_and_quitting_publishes_nothing(project):
    project.write("step.py", "def process(row):\n    left = int(row['id']) * 111\n    raise ValueError('no')\n")
    flow(project, step={"brick": "step.py"})
    with debugging(project) as (run, terminal):
        assert "ValueError: no" in terminal.until("(Pdb) ")
        terminal.type("c")
        terminal.until("(Pdb) ")
        terminal.type("p left")
        assert "222" in terminal.until("(Pdb) ")
        terminal.type("q")
        terminal.until("You have quit the debugger.")
        assert run.wait(60) == 1
    assert not (project.root / "out.jsonl").exists()


def test_a_plain_run_passes_a_breakpoint_over_and_says_so_once(project):
    project.write("step.py", STEP)
    flow(project, step={"brick": "step.py"})
    assert project.compose("run", "solution.json").stderr.count("compose run --debug") == 1
    assert len(project.jsonl("out.jsonl")) == 2
