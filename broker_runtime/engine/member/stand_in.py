"""While a member's thread is in a slow call that can have changed nothing, another takes its part in a checkpoint."""

import time
from collections.abc import Callable

from broker_runtime.engine.step.step import Step

STAND_IN_AFTER = 0.02  # seconds for a call to return by itself, once packets are to be handed in


def stand_in(
    step: Step, is_needed: Callable[[], bool], is_lent: Callable[[], bool], take_part: Callable[[], None]
) -> None:
    """The call gets no further until `take_part` has returned.

    Nobody stands in for a call that a sender's thread makes, as the member's own has then taken the order.
    """
    time.sleep(STAND_IN_AFTER)
    while is_needed():
        with step.standing_in() as may:
            if may and not is_lent():
                return None if step.keeps_state() else take_part()
        time.sleep(STAND_IN_AFTER)
    return None
