"""Holds connections against the streams that a spout or bolt declares."""

from collections.abc import Mapping

from msgspec.structs import replace

from broker_runtime.api.brick import DEFAULT_PORT, DEFAULT_STREAM
from broker_runtime.system.wording import quoted, suggestion
from composer.check.draft import Draft
from composer.spec.report import Report


def check_streams(drafts: Mapping[str, Draft], report: Report) -> None:
    for draft in drafts.values():
        if draft.node.dialect == "pyleus" and draft.findings:
            _check_declared(draft, draft.findings.output_fields, report)
            _separate_traced(draft, drafts)


def _check_declared(sender: Draft, streams: dict[str, list[str] | None], report: Report) -> None:
    for link in sender.outputs:
        port = link.connection.source_port
        if port not in streams:
            known = [_as_stream(name) for name in streams]
            mend = suggestion(_as_stream(port), known, "It has") or " Declare it there."
            report.refuse(link.at, f"{sender.name} has no stream {quoted(_as_stream(port))} in OUTPUT_FIELDS.{mend}")
            continue
        fields = streams[port] or []
        for name in (name for name in link.connection.fields if name not in fields):
            mend = suggestion(name, fields, "Its fields are")
            report.refuse(link.at, f"What {sender.name} emits has no field {quoted(name)}.{mend}")


def _separate_traced(sender: Draft, drafts: Mapping[str, Draft]) -> None:
    """Tuples for bolts carry their roots, which no other receiver should see."""
    from broker_runtime.foreign.pyleus.tuples import TRACED

    for_bolts = [link for link in sender.outputs if drafts[link.connection.target].node.dialect == "pyleus"]
    shared = {link.connection.source_port for link in sender.outputs if link not in for_bolts}
    for link in for_bolts:
        if (port := link.connection.source_port) in shared:
            link.connection = replace(link.connection, source_port=port + TRACED)


def _as_stream(port: str) -> str:
    return DEFAULT_STREAM if port == DEFAULT_PORT else port
