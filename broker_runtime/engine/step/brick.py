"""A brick, with its instance and its state. One whose results are cached is set up only once it is needed."""

from collections.abc import Callable
from functools import cached_property

from broker_runtime.engine.step.brick_state import BrickState, Tracking
from broker_runtime.engine.step.failure import failing_the_run
from broker_runtime.engine.step.host import Host
from broker_runtime.engine.step.instance import Instance
from broker_runtime.engine.step.shape import Shape


class Brick:
    def __init__(self, shape: Shape, make_instance: Callable[[], Instance], tracking: Tracking | None) -> None:
        self.shape = shape
        self.state: BrickState | None = None  # once it is set up, and if it is tracked
        self.host: Host | None = None
        self.is_set_up = False
        self._make_instance, self._tracking = make_instance, tracking

    @cached_property
    def instance(self) -> Instance:
        with failing_the_run("setup"):
            instance = self._make_instance()
            instance.set_up()
        self.state = BrickState(instance, self._tracking) if self._tracking else None
        self.host, self.is_set_up = instance.host, True
        return instance

    def set_up(self) -> Instance:
        return self.instance
