"""Where a run's time goes, what holds it up, and how far it has come, in words."""

from broker_runtime.engine.connector.holdups import in_words
from broker_runtime.engine.connector.records import Load, Status
from broker_runtime.system.wording import aligned

BAR = 24  # characters
WORTH_MEASURING = 3.0  # seconds; in a shorter run, starting up is most of the time


def is_measured(status: Status) -> bool:
    return not status.verdict or any(it.beat.times.total >= WORTH_MEASURING for it in status.members.values())


def load_table(status: Status) -> list[str]:
    if not is_measured(status):
        return []
    rows = [
        [name, _replicas(status, name), *(f"{it:.0%}" for it in (load.busy, load.waiting, load.blocked)), each(load)]
        for name, load in status.loads.items()
        if load != Load()
    ]
    heads = ["time of", "replicas", "busy", "waiting", "blocked", "per packet"]
    return ["", *aligned([heads, *rows], numbers=range(1, 6)), *bottleneck_notes(status)] if rows else []


def bottleneck_notes(status: Status) -> list[str]:
    if not (name := status.bottleneck):
        return []
    load, tense = status.loads[name], "was" if status.verdict else "is"
    note = f"{name} {tense} the bottleneck" + (f", at {each(load)} a packet." if load.seconds_each else ".")
    shares = {member: it.load.busy for member, it in status.members.items() if it.component == name}
    if shares[busiest := max(shares, key=shares.__getitem__)] > 1.5 * load.busy:
        note += f" Most of its work falls on {busiest}."
    return [note]


def holdup_notes(status: Status) -> list[str]:
    refusals = {} if status.verdict else status.refusals
    return [
        *(in_words(member, components) for member, components in status.holdups.items()),
        *(f"{name} keeps its replicas. {refusal.splitlines()[0]}" for name, refusal in refusals.items()),
    ]


def how_far(status: Status) -> str:
    """Empty where a source cannot tell."""
    if status.done is None:
        return ""
    left = "" if status.seconds_left is None else f", about {_span(status.seconds_left)} left"
    return f"{min(int(100 * status.done), 99)}%{left}"


def progress_bar(status: Status) -> str:
    filled = int(BAR * (status.done or 0))
    return f"[{'#' * filled:-<{BAR}}] {how_far(status)}" if how_far(status) else ""


def each(load: Load) -> str:
    if (seconds := load.seconds_each) is None:
        return ""
    unit, size = next(it for it in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= it[1] or it[0] == "µs")
    return f"{seconds / size:.{int(seconds / size < 10)}f} {unit}"


def _replicas(status: Status, name: str) -> str:
    return f"{status.replicas[name]}" + (f" -> {status.wanted[name]}" if name in status.wanted else "")


def _span(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"
