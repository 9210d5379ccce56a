"""Flows that are built from functions, and run from Python: `from composer import Flow`."""

from composer.notebook.flow import Flow
from composer.notebook.running import FlowError, PacketsSetAside

__all__ = ["Flow", "FlowError", "PacketsSetAside"]
