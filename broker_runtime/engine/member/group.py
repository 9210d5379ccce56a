"""What the members of one process have in common, where `together` has put several in it."""

import threading

from broker_runtime.engine.step.blame import Company
from broker_runtime.engine.wire.outbox import Outbox


class Group:
    def __init__(self, size: int) -> None:
        self.outboxes: dict[str, Outbox] = {}  # by member
        self.company = Company()
        self.setting_up = threading.Lock()  # many libraries cannot be imported by two threads at once
        self.leaving = threading.Barrier(size)
