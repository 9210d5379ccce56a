"""How long to wait between tries."""

LONGEST_BACKOFF = 60.0  # seconds


def backoff(attempt: int, first: float, longest: float = LONGEST_BACKOFF) -> float:
    """The wait after failure number `attempt`, from 0: `first`, doubled each time up to `longest`, and never less."""
    return max(first, min(first * 2.0 ** min(attempt, 64), longest))
