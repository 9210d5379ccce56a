import os
import signal
from contextlib import contextmanager

import psutil

from tests.support import wait_until


@contextmanager
def running(project, file, **options):
    """An endless run, which is stopped cleanly at the end of the block."""
    with (project.root / "run.log").open("w") as log:
        process = project.start("run", file, stdout=log, stderr=log, **options)

    def until(condition, what):
        wait_until(lambda: process.poll() is not None or condition(), what)
        assert process.poll() is None, (project.root / "run.log").read_text()

    process.until = until
    try:
        yield process
        process.send_signal(signal.SIGINT)
        assert process.wait(120) in (0, 3), (project.root / "run.log").read_text()
    finally:
        process.kill()
        process.wait()


def crash(run, component):
    wrappers = psutil.Process(run.pid).children(recursive=True)
    os.kill(next(it.pid for it in wrappers if f"/{component}/wrapper.py" in " ".join(it.cmdline())), signal.SIGKILL)


def lines(path):
    return path.read_text().rpartition("\n")[0].splitlines() if path.exists() else []
