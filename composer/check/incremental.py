"""A run that takes only what is new must add to what earlier runs have published."""

from broker_runtime.api.plugin import Sink
from broker_runtime.data.graph import reachable
from composer.check.draft import Draft
from composer.spec.report import Report


def check_incremental(drafts: dict[str, Draft], report: Report) -> None:
    endless = any(draft.node.live for draft in drafts.values())
    for broker in (draft for draft in drafts.values() if draft.node.incremental):
        for draft in _reached_from(broker, drafts):
            plugin, settings = draft.plugin, draft.settings
            if plugin and settings and issubclass(plugin, Sink) and plugin.replaces(settings, endless):
                report.refuse(
                    draft.at,
                    f"{broker.name} is incremental, but {draft.name} keeps only one run's rows, so each run would "
                    f'erase the last. Give {draft.name} a "mode" that adds, such as "append", or remove "incremental".',
                )


def _reached_from(start: Draft, drafts: dict[str, Draft]) -> list[Draft]:
    names = reachable([start.name], lambda name: (link.connection.target for link in drafts[name].outputs))
    return [draft for name, draft in drafts.items() if name in names]
