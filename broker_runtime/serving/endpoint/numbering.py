"""A request's number. It travels in every tag, and says whose the request is, and whether its caller reads a stream."""

import itertools
from collections.abc import Iterator

from broker_runtime.data.blueprint import Blueprint
from broker_runtime.serving.endpoint.paths import endpoints

OWNER = (1 << 20) - 2  # the bits that name a replica of an endpoint; the lowest bit is set for a stream


def owners(blueprint: Blueprint) -> dict[str, int]:
    """By member."""
    return {
        member: index << 11 | replica << 1
        for index, node in enumerate(endpoints(blueprint))
        for replica, member in enumerate(node.members)
    }


def numbers_of(owner: int) -> Iterator[int]:
    return itertools.count(owner + OWNER + 2, OWNER + 2)
