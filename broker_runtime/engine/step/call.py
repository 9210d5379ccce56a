"""One call of a brick: whose packet it has, and what it has given so far."""

from contextvars import ContextVar
from typing import Any

from broker_runtime.data.codec.loads import NO_REQUEST, Tag
from broker_runtime.data.dead_letters import DeadLetter
from broker_runtime.engine.step.output import Result

HELD_BYTES = 16 << 20  # of results; any more leave before the call is over, where they can
HELD_OVERHEAD = 100  # bytes for each


class Call:
    """It holds what it gives until it returns, so that one that raises has sent nothing."""

    __slots__ = (
        "held_bytes",
        "holds",
        "inside",
        "is_task",
        "letters",
        "open",
        "passed",
        "results",
        "savepoint",
        "spilled",
        "spills",
        "streams",
        "tag",
        "touched",
    )

    def __init__(self, tag: Tag = NO_REQUEST, holds: bool = True, spills: bool = True) -> None:
        self.tag = tag
        self.holds = holds  # a hook has no packet to set aside, and so holds nothing back
        self.spills = spills  # only on the step's own thread may results leave before it has returned
        self.inside = False  # the step's own thread is in the brick's code
        self.touched = False  # it holds something, or another thread wants the step to stop after it
        self.savepoint: Any = None  # the state before it
        self.open = True  # a task that it has started may outlive it
        self.results: list[Result] = []
        self.letters: list[DeadLetter] = []  # that the brick itself has made
        self.held_bytes = 0
        self.spilled = 0  # results that have left because there were too many to hold, or for a stream
        self.streams = False  # its caller reads each result as it is given
        self.passed = 0  # of those, the ones that the step's own thread has sent on
        self.is_task = False


# The brick's own threads have none, while tasks that a call starts share its own.
CURRENT: ContextVar[Call | None] = ContextVar("call", default=None)


def current_call() -> Call | None:
    call = CURRENT.get()
    return call if call and call.open else None


def current_request() -> int:
    """The number of the endpoint's request that the brick is working for; 0 for none."""
    call = current_call()
    return call.tag[0] if call else 0
