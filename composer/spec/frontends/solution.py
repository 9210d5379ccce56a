"""Composer's own format: solution.json, .yaml or .hjson."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.data.blueprint import Connection, Kind
from broker_runtime.system.wording import closest, quoted
from composer.errors import InvalidSolution
from composer.selection import profile
from composer.spec.declared import Converter, build, fields_of
from composer.spec.document import Document, Location
from composer.spec.keys import FORMAT_VERSION, KEYS_BY_KIND, ConnectionKeys, FieldsGrouping, SolutionKeys
from composer.spec.model import Component, Group, Link, Solution, name_from_folder
from composer.spec.profiles import with_profile

_END = re.compile(r"([^.\s,<>]+)(?:\.([^\s,<>]+))?")


def read_solution(file: Path, document: Document) -> Solution:
    document = with_profile(document, profile()) if profile() else document
    at, mistakes = Location(document), list(document.mistakes)
    _refuse_newer_format(document.value, at)
    keys = Converter(mistakes).struct(SolutionKeys, _without_anchors(document.value), at, "a solution")
    if keys is None:
        raise InvalidSolution(mistakes)
    name = keys.name or name_from_folder(file.parent)
    if profile() and "name" not in keys.profiles.get(profile(), {}):
        name = f"{name}-{profile()}"
    solution = Solution(file, name, at, defaults=keys, metrics_port=keys.metrics_port, mistakes=mistakes)
    solution.has_profiles, solution.kubernetes = bool(keys.profiles), keys.kubernetes
    solution.state, solution.storage = (keys.state or "").rstrip("/") or keys.state or "", keys.storage
    if keys.state and profile() and "state" not in keys.profiles.get(profile(), {}):
        solution.state += f"-{profile()}"
    solution.lost_links = not keys.connections and bool(mistakes)

    for name, given in keys.components.items():
        component = _component(name, given, Location(document, ("components", name), component=name), solution)
        if component:
            solution.components[name] = component
        else:
            solution.unreadable.add(name)
    for index, given in enumerate(keys.connections):
        links = _links(given, at / "connections" / index, solution)
        solution.links += links
        solution.lost_links |= not links
    for index, group in enumerate(keys.together):
        names, replicas = (group, None) if isinstance(group, list) else (group.components, group.replicas)
        solution.groups.append(Group(names, at / "together" / index, replicas))
    return solution


def _refuse_newer_format(given: Any, at: Location) -> None:
    version = given.get("format_version") if isinstance(given, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        message = f"This file has format {version}, and this Composer reads up to {FORMAT_VERSION}. Upgrade it."
        raise InvalidSolution([(at / "format_version").mistake(message)])


def _without_anchors(given: Any) -> Any:
    """As in a Compose file, top-level keys that start with `x-` are the author's own, mostly for YAML anchors."""
    return {key: value for key, value in given.items() if key[:2] != "x-"} if isinstance(given, dict) else given


def _component(name: str, given: Any, at: Location, solution: Solution) -> Component | None:
    kinds = [kind for kind in KEYS_BY_KIND if kind in given] if isinstance(given, dict) else []
    if not kinds and isinstance(given, dict) and "address" in given:
        kinds, given = ["service"], given | {"service": ""}
    if len(kinds) != 1:
        solution.mistakes.append(at.mistake(_no_single_kind(given, kinds)))
        return None
    kind, declared = kinds[0], KEYS_BY_KIND[kinds[0]]
    settings = {key: given[key] for key in given if key not in fields_of(declared) and kind in ("broker", "sink")}
    values = Converter(solution.mistakes).entries(declared, given, at, f"a {kind}", also=settings)
    keys = build(declared, values)
    return Component(name, cast(Kind, kind), values.get(kind, ""), keys, at, settings) if keys else None


def _no_single_kind(given: Any, kinds: list[str]) -> str:
    if kinds:
        return f"This is both a {kinds[0]} and a {kinds[1]}. Make it two components, and connect them."
    for key in given if isinstance(given, dict) else ():
        if meant := closest(key, KEYS_BY_KIND):
            return f"{quoted(key)} is not a kind of component. Did you mean {quoted(meant)}?"
    return 'A component is an object with "brick", "broker" or "sink", such as {"brick": "bricks/grade.py"}.'


def _links(given: Any, at: Location, solution: Solution) -> list[Link]:
    mapping: dict[str, str] = {}
    if isinstance(given, dict):
        keys = Converter(solution.mistakes).struct(ConnectionKeys, given, at, "a connection")
        if keys is None:
            return []
        ends, mapping = [keys.source, keys.target], keys.mapping
        stated: dict[str, Any] = {"first": keys.first, "grouping": keys.grouping}
        if isinstance(keys.grouping, FieldsGrouping):
            stated |= {"grouping": "fields", "fields": tuple(keys.grouping.fields)}
    else:
        ends, stated = given.split("->") if isinstance(given, str) else [], {}

    parsed = [found for end in ends if (found := _END.fullmatch(end.strip()))]
    if len(ends) < 2 or len(parsed) < len(ends):
        forms = '"sender -> receiver", "sender.port -> receiver" or {"from": "sender", "to": "receiver"}'
        solution.mistakes.append(at.mistake(f"{quoted(given)} is not a connection. Write {forms}."))
        return []
    links = []
    for sender, receiver in pairwise(parsed):
        # In the middle of a chain, a port is the one that packets leave by.
        port = receiver[2] if receiver is parsed[-1] else None
        connection = Connection(
            source=sender[1],
            source_port=sender[2] or DEFAULT_PORT,
            target=receiver[1],
            target_port=port or DEFAULT_PORT,
            **stated,
        )
        links.append(Link(connection, at.called(f"{sender[0]} -> {receiver[0] if port else receiver[1]}"), mapping))
    return links
