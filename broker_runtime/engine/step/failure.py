"""What users' code raises outside a packet's call ends the run."""

from collections.abc import Iterator
from contextlib import contextmanager

from broker_runtime.errors import RunError
from broker_runtime.system.logs import users_traceback


@contextmanager
def failing_the_run(what: str) -> Iterator[None]:
    """Users' code that has no packet to set aside."""
    try:
        yield
    except RunError:
        raise
    except (Exception, SystemExit) as error:
        mend = '\nAdd its package to "requirements".' if isinstance(error, ModuleNotFoundError) else ""
        raise RunError(f"{what} raised:\n{users_traceback(error)}{mend}") from error
