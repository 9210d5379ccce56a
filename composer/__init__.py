"""The build-time half of Composer: from a solution file to wrappers, images and deployments."""

import importlib

TYPE_CHECKING = False  # a run starts its members' imports before it pays for `typing`
if TYPE_CHECKING:
    from composer.notebook import Flow as Flow
    from composer.notebook import FlowError as FlowError
    from composer.notebook import PacketsSetAside as PacketsSetAside


def __getattr__(name: str) -> object:
    """These are slow to import, and no command needs them."""
    if name not in ("Flow", "FlowError", "PacketsSetAside"):
        raise AttributeError(f"module 'composer' has no attribute {name!r}")
    return getattr(importlib.import_module("composer.notebook"), name)
