"""Names that are legal and distinct in DNS, Compose, Swarm, Kubernetes and registries alike."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from broker_runtime.data.blueprint import CONNECTOR, Blueprint
from composer.selection import in_profile

# Targets join the two with a few characters more, and allow 63.
_LONGEST_SOLUTION = 20
_LONGEST_MEMBER = 30
_RESERVED = ("localhost", "ip6-localhost", "ip6-loopback", "ip6-localnet", "ip6-allnodes", "ip6-allrouters")


def legal_names(names: Iterable[str]) -> dict[str, str]:
    """A name that is legal stays as it is. Those that would meet get a hash of what they were."""
    plain = {name: _plain(name, _LONGEST_MEMBER) for name in names}
    taken = [*plain.values()]
    return {
        name: legal
        if legal not in _RESERVED and (legal == name or taken.count(legal) == 1)
        else _hashed(legal, name, _LONGEST_MEMBER)
        for name, legal in plain.items()
    }


def service_names(blueprint: Blueprint) -> dict[str, str]:
    """By member."""
    return legal_names([CONNECTOR, *(member for node in blueprint.nodes for member in node.deployed)])


def solution_name(name: str) -> str:
    plain = _plain(name, _LONGEST_SOLUTION)
    return plain if plain == re.sub("[ _]", "-", name.lower()) else _hashed(plain, name, _LONGEST_SOLUTION)


def solution_id(file: Path) -> str:
    """Tells apart the solutions of one machine, whatever they are called."""
    return _hash(in_profile(str(file.resolve())))


def _plain(name: str, longest: int) -> str:
    words = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
    return (words if words[:1].isalpha() else f"c-{words}")[:longest].rstrip("-")


def _hashed(plain: str, name: str, longest: int) -> str:
    digest = _hash(name)
    return f"{plain[: longest - len(digest) - 1].rstrip('-')}-{digest}"


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:8]
