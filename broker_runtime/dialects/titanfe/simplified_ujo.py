"""The name that `ujo_helper` had in Titan 0.1."""

from broker_runtime.dialects.titanfe.ujo_helper import *  # noqa: F403
