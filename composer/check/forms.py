"""Chooses the form in which each broker sends its rows."""

import dataclasses
from collections.abc import Mapping

from broker_runtime.api.plugin import Broker, Form, Sink
from composer.check.draft import Draft
from composer.check.environments import requirements_digest


def choose_forms(drafts: Mapping[str, Draft]) -> None:
    for draft in drafts.values():
        if draft.plugin and issubclass(draft.plugin, Broker):
            receivers = [drafts[link.connection.target] for link in draft.outputs]
            draft.node.form = _form(draft, {_form_of(receiver, draft.plugin.PLAIN) for receiver in receivers})
            for each in (draft, *receivers) if draft.node.form == "arrow" else ():
                _require(each, _for_arrow(each))


def _form(broker: Draft, taken: set[Form]) -> Form:
    """Rows stay as they are stored where they only go to sinks, and nothing looks into them on the way."""
    is_nested = "." in "".join(f"{field}{column}" for field, column in broker.node.mapping.items())
    is_read = is_nested or broker.node.event_time or any(link.connection.fields for link in broker.outputs)
    if is_read or "values" in taken or not taken:
        return "values"
    return "stored" if len(taken) > 1 or (broker.node.mapping and taken == {"arrow"}) else taken.pop()


def _form_of(receiver: Draft, is_plain: bool) -> Form:
    if not (receiver.plugin and issubclass(receiver.plugin, Sink)):
        return "values"
    return "arrow" if is_plain and _for_arrow(receiver) else receiver.plugin.FORM


def _for_arrow(draft: Draft) -> list[str]:
    return draft.plugin.arrow_requirements(draft.settings) if draft.plugin and draft.settings else []


def _require(draft: Draft, more: list[str]) -> None:
    if not set(more) <= set(draft.part.requirements):
        draft.part = dataclasses.replace(draft.part, requirements=(*draft.part.requirements, *more))
        draft.node.code_digest = requirements_digest(draft.part.requirements)
