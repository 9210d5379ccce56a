"""Bricks for scaling.py."""

import itertools
import random
import time


def numbers():
    yield from ({"n": n} for n in itertools.count())


def wait(packet, seconds: float):
    time.sleep(seconds)
    return packet


def updates(keys: int):
    """Each key once, as fast as they are taken; and then about 20,000 a second, at random."""
    for sent in itertools.count(step=500):
        for number in range(sent, sent + 500):
            key = number if sent < keys else random.randrange(keys)
            yield {"key": f"user-{key}", "probe": number == sent >= keys}
        time.sleep(0 if sent < keys else 0.024)
