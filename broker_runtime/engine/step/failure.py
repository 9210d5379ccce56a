"""How a brick ends the run, where no packet can be set aside."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from broker_runtime.errors import RunError
from broker_runtime.system.debugging import post_mortem
from broker_runtime.system.logs import users_traceback


@contextmanager
def failing_the_run(what: str) -> Iterator[None]:
    """Users' code that has no packet to set aside."""
    try:
        yield
    except RunError:
        raise
    except (Exception, SystemExit) as error:
        post_mortem(error)
        mend = '\nAdd its package to "requirements".' if isinstance(error, ModuleNotFoundError) else ""
        raise RunError(f"{what} raised:\n{users_traceback(error)}{mend}") from error


def lacks_position(names: Sequence[str]) -> str:
    return (
        f"is a live inlet that changes state ({', '.join(names)}), so a stop or a crash could lose or repeat packets. "
        "Call adapter.checkpoint() wherever that state covers exactly what it has sent; or drop its loop, "
        'and add "poll"; or list in TRANSIENT what need not be kept.'
    )
