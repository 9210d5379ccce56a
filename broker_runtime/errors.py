"""The one error that the runtime shows without a traceback."""


class RunError(Exception):
    """The run cannot go on. The message names the cause and the mend, and holds no secret."""
