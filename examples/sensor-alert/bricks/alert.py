from dataclasses import dataclass
from datetime import datetime


@dataclass
class Minute:
    place: str
    start: datetime
    mean: float
    peak: float
    limit: float


@dataclass
class Alert:
    place: str
    since: datetime
    mean: float
    peak: float


def process(minute: Minute) -> Alert | None:
    """One warm reading is an open door; a warm minute is a fault."""
    if minute.mean > minute.limit:
        return Alert(minute.place, minute.start, round(minute.mean, 1), minute.peak)
    return None
