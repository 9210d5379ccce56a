"""Gives each component its types, and checks that what is sent is what is taken."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from broker_runtime.api.types import ANY, REST, Field, Type
from broker_runtime.data.schema.fit import describe, misfits
from broker_runtime.data.times import LATE_PORT
from broker_runtime.errors import RunError
from broker_runtime.system.wording import quoted, suggestion
from composer.check.draft import Draft
from composer.check.mounts import check_readable, has_variable, on_host
from composer.check.plugins import source_table
from composer.errors import ComposerError
from composer.spec.document import Location
from composer.spec.keys import BrickKeys
from composer.spec.model import Link
from composer.spec.report import Report

_TIMES = ("any", "int", "float", "decimal", "date", "datetime", "str")


def check_packets(drafts: Mapping[str, Draft], root: Path, report: Report) -> None:
    for draft in drafts.values():
        if isinstance(draft.component.keys, BrickKeys):
            _read_messages(draft, draft.component.keys, root, report)
    for draft in drafts.values():
        if draft.node.kind == "broker":
            draft.node.gives = _target_table(draft, drafts, report)
            _check_fields(draft, _check_mapping(draft, drafts, root, report), report)
        elif draft.node.kind != "sink":
            _check_fit(draft, drafts, report)
            _check_fields(draft, draft.node.gives, report)
    for draft in drafts.values():
        if draft.node.kind == "sink":
            sent = {_sent(link, drafts[link.connection.source]) for link in draft.inputs}
            draft.node.takes = sent.pop() if len(sent) == 1 and not _is_open(*sent) else ANY


def _read_messages(draft: Draft, keys: BrickKeys, root: Path, report: Report) -> None:
    messages = {key: name for key in ("takes", "gives") if (name := getattr(keys, key))}
    if not keys.proto:
        for key in messages:
            report.refuse(draft.at / key, 'This names a message. Add "proto", with the file that holds it.')
    elif not messages or has_variable(keys.proto):
        report.refuse(draft.at / "proto", 'Name a file without variables, and its messages in "takes" and "gives".')
    elif check_readable(root, keys.proto, draft.at / "proto", report):
        from composer.spec.proto_files import message_type

        for key, name in messages.items():
            try:
                setattr(draft.node, key, message_type(on_host(root, keys.proto), name))
            except (ComposerError, RunError) as error:
                report.refuse(draft.at / key, str(error).replace(f"{root}/", "").removeprefix(f"{keys.proto}:1: "))


def _sent(link: Link, sender: Draft) -> Type:
    return ANY if link.connection.source_port == LATE_PORT and sender.inputs else sender.node.gives


def _is_open(type_: Type) -> bool:
    return type_.kind in ("any", "map") or any(field.name == REST for field in type_.fields)


def _target_table(broker: Draft, drafts: Mapping[str, Draft], report: Report) -> Type:
    """All that its receivers take."""
    wanted = [(link, drafts[link.connection.target].node.takes) for link in broker.outputs]
    if len({takes for _, takes in wanted}) == 1:
        return wanted[0][1]
    typed = [(link, takes) for link, takes in wanted if not _is_open(takes)]
    if not typed:
        return ANY
    table = typed[0][1]
    for link, takes in typed[1:]:
        conflicts: list[str] = []
        table = _union(table, takes, "the packet", conflicts)
        for conflict in conflicts:
            mend = "Declare one type in both, or give each a broker of its own."
            report.refuse(link.at, f"{link.connection.target} takes {conflict} for another receiver. {mend}")
    if len(typed) == len(wanted):
        return table
    if table.kind != "record":
        message = f"One receiver takes a bare {describe(table)}, and another whole rows. Give each a broker of its own."
        report.refuse(typed[0][0].at, message)
    return replace(table, fields=(*table.fields, Field(REST, ANY, 0)))


def _union(known: Type, added: Type, name: str, conflicts: list[str]) -> Type:
    """A type whose values suit both receivers."""
    if "any" in (known.kind, added.kind):
        return added if known.kind == "any" else known
    nullable = known.nullable and added.nullable
    if known.kind == added.kind == "record":
        fields = {field.name: field for field in known.fields}
        for field in added.fields:
            if same := fields.get(field.name):
                type_ = _union(same.type, field.type, field.name, conflicts)
                fields[field.name] = replace(same, type=type_, required=same.required or field.required)
            else:
                fields[field.name] = replace(field, tag=max((other.tag for other in fields.values()), default=0) + 1)
        return replace(known, fields=tuple(fields.values()), nullable=nullable)
    if known.kind == added.kind and known.item and added.item:
        return replace(known, item=_union(known.item, added.item, name, conflicts), nullable=nullable)
    if (known.kind, known.choices) != (added.kind, added.choices):
        conflicts.append(f"{name} as {describe(added)}, but it is read as {describe(known)}")
    return replace(known, nullable=nullable)


def _check_mapping(broker: Draft, drafts: Mapping[str, Draft], root: Path, report: Report) -> Type:
    """Returns the fields that packets will have, as far as they are known."""
    node = broker.node
    receivers = [drafts[link.connection.target] for link in broker.outputs]
    try:
        table = source_table(broker, root)
    except (RunError, OSError) as error:
        at = broker.at / node.mounts[0].setting if node.mounts else broker.at
        report.refuse(at, str(error).replace(f"{root}/", ""))
        return ANY
    if table is None or broker.miswired or any(one.node.kind == "brick" and not one.is_known for one in receivers):
        return node.gives
    from broker_runtime.mapping import match

    matched = match(table, node.gives, node.mapping)
    for problem in matched.problems:
        _refuse_mapping(problem.replace(f"{root}/", ""), broker, drafts, report)
    if matched.problems or not _is_open(node.gives):
        return node.gives
    return Type("record", fields=tuple(Field(pair.target[0], ANY, 0) for pair in matched.pairs))


def _refuse_mapping(problem: str, broker: Draft, drafts: Mapping[str, Draft], report: Report) -> None:
    for key, column in broker.node.mapping.items():
        if problem.startswith((f'"{key}" in "mapping"', f'"{column}" in "mapping"')):
            report.mistakes.append((broker.at / "mapping").key_mistake(key, problem))
            return
    typed = [(link, takes) for link in broker.outputs if (takes := drafts[link.connection.target].node.takes) != ANY]
    needing = (link for link, takes in typed if any(f".{field.name} (" in problem for field in takes.fields))
    link = next(needing, typed[0][0] if typed else None)
    if link is None:
        return report.refuse(broker.at / "mapping", problem)
    problem = problem.replace("The receiver", link.connection.target).replace("to the broker.", f"to {broker.name}.")
    report.refuse(link.at, problem)


def _check_fit(sender: Draft, drafts: Mapping[str, Draft], report: Report) -> None:
    for link in sender.outputs:
        for misfit in misfits(_sent(link, sender), drafts[link.connection.target].node.takes):
            report.refuse(link.at, misfit)


def _check_fields(sender: Draft, sent: Type, report: Report) -> None:
    """Those that a grouping or `event_time` names."""
    if _is_open(sent):
        return
    for link in sender.outputs:
        for name in link.connection.fields if link.connection.source_port != LATE_PORT else ():
            _field(sent, name, sender, link.at / "grouping", report)
        for name in link.reads if link.connection.source_port != LATE_PORT else ():
            _field(sent, name, sender, link.at, report)
    if sender.node.event_time:
        at = sender.at / "event_time"
        found = _field(sent, sender.node.event_time.field, sender, at, report)
        if found and found.kind not in _TIMES:
            report.refuse(at, f"This field is {describe(found)}. Name a datetime, or a number of seconds.")


def _field(sent: Type, name: str, sender: Draft, at: Location, report: Report) -> Type | None:
    fields = {field.name: field.type for field in sent.fields}
    outer, _, inner = name.partition(".")
    if name in fields:
        return fields[name]
    if outer in fields:
        return ANY if _is_open(fields[outer]) else _field(fields[outer], inner, sender, at, report)
    mend = suggestion(name, fields, "Its fields are") or f" It sends a bare {describe(sent)}."
    report.refuse(at, f"What {sender.name} sends has no field {quoted(name)}.{mend}")
    return None
