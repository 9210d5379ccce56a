"""`compose run driver.py`: the script runs as under Python, and there `import erdos` gives our API."""

import signal
import sys
from pathlib import Path

from broker_runtime.system.signals import heed
from composer.flow.running import RunningFlow
from composer.selection import refuse_profile
from composer.spec.frontends.driver import execute, traceback_of
from composer.workflows.settings import RunSettings


def run_driver(file: Path, settings: RunSettings) -> int:
    refuse_profile(file)
    RunningFlow.settings = settings
    heed(signal.default_int_handler, signal.SIGTERM)
    try:
        execute(file, RunningFlow)
        RunningFlow.see_out(failed=False)
    except KeyboardInterrupt:
        return max((flow.stop() for flow in list(RunningFlow.unfinished)), default=0)
    except Exception as error:
        if hasattr(error, "exit_status"):
            raise
        print(traceback_of(error), file=sys.stderr)
        return 1
    finally:
        RunningFlow.see_out(failed=True)
    return 0
