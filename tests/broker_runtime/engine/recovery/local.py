"""Watches a local run, and finds its processes."""

from contextlib import contextmanager, suppress

import psutil


@contextmanager
def running(project, *options, command="run", env=None):
    log = project.root / "log.txt"
    with (
        log.open("w") as file,
        project.start(command, "solution.json", *options, stdout=file, stderr=file, env=env) as run,
    ):
        try:
            yield run
        finally:
            run.kill()
            print(log.read_text()[-6000:])


def process_of(run, member):
    component, _, replica = member.partition(".")
    with suppress(psutil.Error):
        for child in psutil.Process(run.pid).children():
            with suppress(psutil.Error):
                # The command line is empty while a process starts over.
                named = "".join(child.cmdline()).endswith((f"/{component}/wrapper.py", f"engine.{component}"))
                if named and child.environ().get("COMPOSER_REPLICA", "0") == (replica or "0"):
                    return child


def kill(run, member):
    with suppress(psutil.Error):
        if process := process_of(run, member):
            process.kill()
            return True
    return False
