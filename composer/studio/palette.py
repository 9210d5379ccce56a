"""What can be dragged onto the canvas, and the declared keys from which the page makes its forms."""

from pathlib import PurePosixPath
from typing import Any

from broker_runtime.builtin.bricks.catalogue import READY_MADE
from broker_runtime.engine.plugins import PluginKind, available, load_plugin
from composer.deploy import EXPORTS
from composer.spec.json_schema import schema_of
from composer.spec.keys import KEYS_BY_KIND, ConnectionKeys, SolutionKeys
from composer.studio.project import Project


def palette(project: Project) -> dict[str, Any]:
    own = [
        _item("Project bricks", "brick", uses, about, label=_label(uses), parameters=parameters)
        for uses, about, parameters in project.bricks()
    ]
    ready_made = [
        _item("Ready-made bricks", "brick", name, brick.description, options=schema_of(brick.options))
        for name, brick in READY_MADE.items()
    ]
    others = [
        _item("Other", kind, "", schema_of(keys)["properties"][kind]["description"], label=kind)
        for kind, keys in KEYS_BY_KIND.items()
        if kind not in ("broker", "sink")
    ]
    return {
        "items": [*_plugins("broker", "Brokers"), *own, *ready_made, *_plugins("sink", "Sinks"), *others],
        "keys": {kind: schema_of(keys) for kind, keys in KEYS_BY_KIND.items()},
        "connection": schema_of(ConnectionKeys),
        "solution": schema_of(SolutionKeys),
        "exports": list(EXPORTS),
    }


def _plugins(kind: PluginKind, group: str) -> list[dict[str, Any]]:
    items = []
    for name in sorted(available(kind)):
        try:
            plugin = load_plugin(kind, name)
        except ImportError:
            continue  # a solution that uses it is told why
        settings = schema_of(plugin.SETTINGS)
        items.append(_item(group, kind, name, plugin.summary(), settings=settings, paths=list(plugin.PATHS)))
    return items


def _label(uses: str) -> str:
    return uses.partition(":")[2] or PurePosixPath(uses).stem


def _item(group: str, kind: str, uses: str, about: str, **more: Any) -> dict[str, Any]:
    return {"group": group, "kind": kind, "uses": uses, "label": uses, "about": about, **more}
