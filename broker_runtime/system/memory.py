"""How much memory this process may use."""

import math
from contextlib import suppress
from pathlib import Path


def memory_limit(root: Path = Path("/")) -> float:
    """The tightest limit of its control group and of those around it, in bytes."""
    limits = [math.inf]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            # A container may be told its group's whole path, and yet see that group at the top.
            own, name = Path(path.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
            for group in (own, *own.parents):
                with suppress(OSError, ValueError):
                    limits.append(int((root / "sys/fs/cgroup" / controllers / group / name).read_text()))
    return min(limits)
