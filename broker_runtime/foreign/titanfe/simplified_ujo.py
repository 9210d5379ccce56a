"""The name that `ujo_helper` had in Titan 0.1."""

from broker_runtime.foreign.titanfe.ujo_helper import *  # noqa: F403
