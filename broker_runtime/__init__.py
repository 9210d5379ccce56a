"""The run-time half of Composer: the only part that goes into images."""

from broker_runtime.api.brick import Adapter, BrickBase, InletBrickBase

__all__ = ["Adapter", "BrickBase", "InletBrickBase"]
