"""The run-time half of Composer: the only part that goes into images."""

from broker_runtime.api.brick import Adapter, BrickBase, InletBrickBase, Retry
from broker_runtime.api.keyed import KeyedState

__all__ = ["Adapter", "BrickBase", "InletBrickBase", "KeyedState", "Retry"]
