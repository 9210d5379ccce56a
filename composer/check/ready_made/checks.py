"""Checks a ready-made brick's options and connections, and tells it how it is wired."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.api.types import Type
from broker_runtime.builtin.bricks import options as declared
from broker_runtime.builtin.bricks.base import WIRING
from broker_runtime.builtin.bricks.catalogue import READY_MADE
from broker_runtime.builtin.bricks.options import DURATIONS, Wiring, names, parts_of
from broker_runtime.data.blueprint import Blueprint, Node
from broker_runtime.data.graph import carries_time, time_fields, upstream
from broker_runtime.serving.endpoint.paths import on_request_paths
from broker_runtime.system.wording import listed, quoted, suggestion
from composer.check.draft import Draft
from composer.check.mounts import has_variable
from composer.spec.declared import Converter, build
from composer.spec.keys import BrickKeys
from composer.spec.model import Link
from composer.spec.report import Report

_OF_OWN_CODE = (
    *("files", "requirements", "include", "proto", "bake_files", "outputs", "cache"),
    *("live", "poll", "tick", "batch_size", "batch_wait", "in_flight", "rate", "timeout"),
)


class ReadyDraft:
    def __init__(self, draft: Draft, drafts: Mapping[str, Draft], report: Report) -> None:
        self.draft, self.drafts, self.report = draft, drafts, report
        self.kind = READY_MADE[draft.node.uses]
        self.wiring = Wiring(outputs=list(dict.fromkeys(link.connection.source_port for link in draft.outputs)))
        self.options: Any = None

    def check(self) -> None:
        """Before types are compared."""
        draft = self.draft
        draft.part = dataclasses.replace(draft.part, entry=self.kind.entry, has_keyed_state=self.kind.has_keyed_state)
        draft.used_ports = None if draft.node.uses == "splitter" else set(self.kind.ports)
        self.options = self._read_options()
        if not (draft.inputs or draft.miswired):
            self.report.refuse(draft.at, f'Nothing feeds {draft.name}. Add "SENDER -> {draft.name}" to "connections".')
            draft.miswired = True
        if self.options is None or draft.miswired:
            self.options = None
            return
        self._check_ports()
        for link in draft.inputs:
            self._group(link)
            link.reads = tuple(field for field in self._fields_read(link) if field not in link.connection.fields)
        if isinstance(self.options, declared.MapperOptions):
            self._take_receivers_type()

    def find_time(self) -> None:
        """Once all ready-made bricks have their options, as those may rename it."""
        if isinstance(self.options, declared.WindowOptions):
            self._find_time(self.draft.inputs, self.options.time)
        elif isinstance(self.options, declared.JoinOptions) and self.options.within is not None:
            for port in self.kind.inputs:
                self._find_time(self._links_to(port))
        elif getattr(self.options, "expire_after", None) and carries_time(self._graph(), self.draft.name):
            self._find_time(self.draft.inputs)

    def settle(self) -> None:
        """Once replicas and live sources are known."""
        if self.options is None:
            return
        blueprint = self._graph()
        self.wiring.endless = blueprint.endless and hasattr(self.options, "max_held")
        for link in self.draft.inputs:
            self._check_grouping(link)
        match self.options:
            case declared.JoinOptions():
                self._check_join(blueprint)
            case declared.CollatorOptions() if not self.options.key:
                self._check_order(blueprint)
                self._guard_order(blueprint)
        self.draft.node.settings[WIRING] = msgspec.to_builtins(self.wiring)

    def _graph(self) -> Blueprint:
        connections = [link.connection for draft in self.drafts.values() for link in draft.inputs]
        return Blueprint(name="", nodes=[draft.node for draft in self.drafts.values()], connections=connections)

    def _links_to(self, port: str) -> list[Link]:
        return [link for link in self.draft.inputs if link.connection.target_port == port]

    def _read_options(self) -> Any:
        keys, at, report = self.draft.component.keys, self.draft.at, self.report
        assert isinstance(keys, BrickKeys)
        for key in (key for key in _OF_OWN_CODE if getattr(keys, key)):
            report.refuse(at / key, f"A ready-made brick has no use for {quoted(key)}. Remove it.")
        before, at = len(report.mistakes), at / "options"
        converter = Converter(report.mistakes, variables=True)
        values = converter.entries(self.kind.options, keys.options, at, f"the options of a {keys.brick}")
        waiting = {key for key, value in values.items() if has_variable(value)}
        for key in waiting - {*DURATIONS, "max_held"}:
            report.refuse(at / key, "This is fixed when the solution is built, so it cannot hold a variable.")
        if len(report.mistakes) > before:
            return None
        self.draft.node.settings = {**keys.options, WIRING: {}}
        if waiting:
            values |= dict.fromkeys(values.keys() & DURATIONS, 1)  # they are checked at the start
        try:
            return build(self.kind.options, values)
        except ValueError as error:
            report.refuse(at, str(error))
            return None

    def _check_ports(self) -> None:
        if isinstance(self.options, declared.CollatorOptions):
            self._name_inputs_by_sender()
        inputs = self.wiring.inputs = list(dict.fromkeys(link.connection.target_port for link in self.draft.inputs))
        if self.kind.inputs:
            self._check_fixed_inputs(inputs)
        if isinstance(self.options, declared.CollatorOptions):
            for name, field in self.options.fields.items():
                self._check_port(name, field.partition(".")[0], inputs, "{} is not an input.")
        elif isinstance(self.options, declared.SplitterOptions):
            for port in self.options.fields:
                self._check_port(port, port, self.wiring.outputs or [], "The port {} is not connected.")

    def _name_inputs_by_sender(self) -> None:
        for link in self.draft.inputs:
            connection = link.connection
            if connection.target_port == DEFAULT_PORT:
                suffix = "" if connection.source_port == DEFAULT_PORT else f"_{connection.source_port}"
                link.connection = replace(connection, target_port=(link.sender or connection.source) + suffix)

    def _check_fixed_inputs(self, connected: list[str]) -> None:
        draft, needed = self.draft, self.kind.inputs
        for link in draft.inputs:
            if link.connection.target_port not in needed:
                self.report.refuse(link.at, f"Write {' or '.join(f'{draft.name}.{name}' for name in needed)} here.")
                draft.miswired = True
        for port in needed:
            if port not in connected and not draft.miswired:
                self.report.refuse(draft.at, f'Nothing feeds this port. Add "SENDER -> {draft.name}.{port}".')

    def _check_port(self, key: str, port: str, ports: list[str], complaint: str) -> None:
        if port not in ports:
            at = self.draft.at / "options" / "fields" / key
            self.report.refuse(at, complaint.format(quoted(port)) + suggestion(port, ports))

    def _key(self, link: Link) -> list[str] | None:
        """None for a brick that keeps no state."""
        right = link.connection.target_port == "right" and getattr(self.options, "right_key", None)
        return names(right or self.options.key) if hasattr(self.options, "key") else None

    def _group(self, link: Link) -> None:
        if (key := self._key(link)) is not None and link.connection.grouping is None:
            link.connection = replace(link.connection, grouping="fields" if key else "global", fields=tuple(key))
        link.connection = replace(link.connection, nan_is_null=bool(key))

    def _check_grouping(self, link: Link) -> None:
        key, connection = self._key(link), link.connection
        if key is not None and self.draft.node.replicas > 1 and list(connection.fields) != key:
            self.report.refuse(link.at / "grouping", f'{self.draft.name} groups by its key. Remove "grouping".')

    def _fields_read(self, link: Link) -> list[str]:
        options, port = self.options, link.connection.target_port
        fields = self._key(link) or []
        match options:
            case declared.WindowOptions():
                fields = [
                    *fields,
                    options.time or "",
                    *(parts_of(formula)[1] for formula in options.aggregates.values()),
                ]
            case declared.SplitterOptions():
                fields = [options.by or "", *(field for some in options.fields.values() for field in some)]
            case declared.CollatorOptions():
                own = (it.removeprefix(f"{port}.") for it in options.fields.values() if it.startswith(f"{port}."))
                fields = [*fields, *own]
            case declared.MapperOptions():
                fields = list(options.mapping.values())
        return [field for field in dict.fromkeys(fields) if field]

    def _take_receivers_type(self) -> None:
        """With the fields under their old names, so that the sender is checked, and a broker reads what is wanted."""
        mapping = self.options.mapping
        wanted = {self.drafts[link.connection.target].node.takes for link in self.draft.outputs}
        takes = wanted.pop() if len(wanted) == 1 else Type("any")
        if takes.kind != "record":
            return
        known = [field.name for field in takes.fields]
        for target in (target for target in mapping if target.partition(".")[0] not in known):
            message = f"{takes.name} has no field {quoted(target)}.{suggestion(target, known, 'Its fields are')}"
            self.report.refuse(self.draft.at / "options" / "mapping", message)
        # A field that is copied to another name stays too, if the receiver takes both.
        self.draft.node.settings["mapping"] = {name: name for name in known if name in mapping.values()} | mapping
        fields = tuple(replace(field, name=mapping.get(field.name, field.name)) for field in takes.fields)
        self.wiring.optional = [field.name for field in fields if not field.required]
        flat = "." not in "".join([*mapping, *mapping.values()])
        if flat and len({field.name for field in fields}) == len(fields) and not takes.proto:
            self.draft.node.takes = replace(takes, fields=fields)
            for link in self.draft.inputs:
                link.reads = ()

    def _find_time(self, links: list[Link], stated: str | None = None) -> None:
        name, blueprint = self.draft.name, self._graph()
        if any(self.drafts[it].miswired for it in upstream(blueprint, name)):
            return None
        for link in links:
            if not carries_time(blueprint, sender := link.connection.source):
                sources = [it for it in sorted(upstream(blueprint, sender)) if not blueprint.inputs(it)] or [sender]
                return self.report.refuse(
                    link.at, f'{name} needs event time. Add "event_time": "FIELD" to {listed(sources)}.'
                )
        found = {field for link in links for field in time_fields(blueprint, link.connection.source)}
        if stated or not found:
            return None
        if len(found) > 1:
            mend = 'Give them one name with "mapping" on a connection.'
            return self.report.refuse(self.draft.at, f"Its packets carry time in {listed(sorted(found))}. {mend}")
        self.wiring.times[links[0].connection.target_port] = field = found.pop()
        for link in links:
            link.reads += (field,)
        before = upstream(blueprint, name)
        self.wiring.after_window = field == "end" and any(blueprint.node(it).uses.endswith("-window") for it in before)
        return None

    def _check_join(self, blueprint: Blueprint) -> None:
        draft = self.draft
        left, right = map(self._links_to, self.kind.inputs)
        self.wiring.reference = all(it.connection.first for it in right) and not any(it.connection.first for it in left)
        endless = any(blueprint.node(it).live for it in upstream(blueprint, draft.name))
        if endless and self.options.within is None and not self.wiring.reference:
            self.report.refuse(
                draft.at,
                'This would hold every packet of an endless input. Add "within" to its options, '
                f'or "first": true to the connection to {draft.name}.right.',
            )

    def _check_order(self, blueprint: Blueprint) -> None:
        before = upstream(blueprint, self.draft.name)
        if mixing := sorted(it for it in before if blueprint.node(it).replicas > 1):
            self.report.refuse(
                self.draft.at / "options",
                f'The replicas of {mixing[0]} change the order of packets. Add "key", a field that partners share.',
            )

    def _guard_order(self, blueprint: Blueprint) -> None:
        """Tell the run where a lost packet would shift the pairs. A request's packets are paired apart from others."""
        name = self.draft.name
        if name in on_request_paths(blueprint):
            return
        ways = [self._way_to(port, blueprint) for port in self.wiring.inputs]
        branches = set.union(*ways) - set.intersection(*ways)
        for component in branches:
            self.drafts[component].node.paired_by = name
        entries = [it for at in (*branches, name) for it in blueprint.inputs(at) if it.source not in branches]
        forks = {(it.source, "" if _copies(blueprint.node(it.source)) else it.source_port) for it in entries}
        self.wiring.in_step = len(forks) == 1 and all(map(blueprint.inputs, branches))

    def _way_to(self, port: str, blueprint: Blueprint) -> set[str]:
        senders = {link.connection.source for link in self._links_to(port)}
        return senders.union(*(upstream(blueprint, sender) for sender in senders))


def _copies(node: Node) -> bool:
    """Whether each of its ports gets every packet."""
    return node.uses == "splitter" and not node.settings.get("by")
