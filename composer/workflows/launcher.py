"""Runs the plan on its standard input, and stops the run when that input closes, as it does if the driver dies."""

import os
import pickle
import signal
import sys
import threading

from broker_runtime.errors import RunError
from composer.deploy.local.forking import warm_up
from composer.errors import ComposerError


def main() -> int:
    warm_up()
    from composer.workflows.run import run

    plan, settings = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_stop_with_driver, daemon=True).start()
    try:
        return run(plan, settings)
    except (ComposerError, RunError, OSError) as error:
        print(error, file=sys.stderr)
        return getattr(error, "exit_status", 1)


def _stop_with_driver() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    sys.exit(main())
