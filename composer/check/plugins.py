"""Checks a broker's or a sink's settings, and derives its mounts and requirements."""

import dataclasses
import functools
import json
from pathlib import Path
from typing import Any

import msgspec

from broker_runtime.api.plugin import Broker, Context, Plugin, Settings
from broker_runtime.api.types import Type
from broker_runtime.engine.placement import Placement
from broker_runtime.engine.plugins import RESULTS, PluginKind, available, built_in, load_plugin
from broker_runtime.errors import RunError
from broker_runtime.system.wording import quoted, suggestion
from composer.check.draft import Draft
from composer.check.environments import requirements_digest, uses_own_python
from composer.check.mounts import check_readable, check_writable, has_variable, is_awaited, is_pattern, mount_for
from composer.spec.declared import Converter, build, fields_of
from composer.spec.keys import KEYS_BY_KIND, BrokerKeys
from composer.spec.report import Report
from composer.spec.values import check_values


def check_plugin(draft: Draft, root: Path, report: Report) -> None:
    node, keys = draft.node, draft.component.keys
    kind: PluginKind = "broker" if node.kind == "broker" else "sink"
    plugin = _find(kind, draft, report)
    if plugin is None:
        return
    before = len(report.mistakes)
    values = Converter(report.mistakes, variables=True).entries(
        plugin.SETTINGS, draft.component.settings, draft.at, f"the {node.uses} {kind}", fields_of(KEYS_BY_KIND[kind])
    )
    node.settings = {key: _as_stored(draft.component.settings[key], value) for key, value in values.items()}
    if isinstance(keys, BrokerKeys):
        node.mapping, node.same_source = keys.mapping, keys.same_source
    check_values(node.settings, draft.at, report, {*plugin.SETTINGS.secret_keys(), "token"})
    requirements = _read_settings(draft, plugin, values, report, is_sound=len(report.mistakes) == before)
    _mount_paths(draft, plugin, root, report)
    if requirements is None:
        return
    draft.part = dataclasses.replace(draft.part, requirements=requirements)
    node.code_digest = requirements_digest(requirements)
    needed = [node.settings.get(key) for key in getattr(plugin, "DESCRIBED_BY", ()) or node.settings]
    draft.plugin, draft.describable = plugin, len(report.mistakes) == before and not has_variable(needed)
    draft.describable &= not any(is_awaited(root, f"{it.source}/{it.rest}", report.awaited) for it in node.mounts)


def _read_settings(
    draft: Draft, plugin: type[Plugin[Any]], values: dict[str, Any], report: Report, is_sound: bool
) -> tuple[str, ...] | None:
    """Notes what follows from them, and returns the requirements; None where they cannot be read."""
    node = draft.node
    try:
        settings = _unfilled(plugin.SETTINGS, values)
        if settings is None:
            return None
        own = _own_distribution("broker" if node.kind == "broker" else "sink", node.uses)
        requirements = (*plugin.requirements(settings), *own)
        node.live = issubclass(plugin, Broker) and plugin.is_live(settings)
        node.incremental = issubclass(plugin, Broker) and plugin.is_incremental(settings)
        if has_variable(node.incremental):
            raise ValueError('"incremental" must be known when the solution is checked. Write true or false.')
    except (RunError, ValueError, TypeError) as error:
        if is_sound:  # a rule over several settings may trip on the default that stands in for a refused one
            report.refuse(draft.at, str(error))
        return None
    draft.settings = settings
    return requirements


def source_table(draft: Draft, root: Path) -> Type | None:
    """A broker's table, where that can be known now. Raises RunError for data that cannot be read."""
    node, plugin = draft.node, draft.plugin
    if not (draft.describable and plugin and issubclass(plugin, Broker) and uses_own_python(draft.part)):
        return None
    unfilled = {key: value for key, value in node.settings.items() if has_variable(value)}
    rest = {key: value for key, value in node.settings.items() if key not in unfilled}
    known = msgspec.structs.replace(node, settings=rest, mounts=[it for it in node.mounts if it.setting in rest])
    try:
        values = Placement(root=str(root)).settings_of(known) | unfilled
        settings = plugin.SETTINGS.read(values)
    except msgspec.ValidationError:  # a variable stands for a number
        return None
    broker = plugin(settings, Context(node.name, takes=node.gives, mapping=node.mapping))
    try:
        return broker.describe()
    finally:
        broker.close()


def _find(kind: PluginKind, draft: Draft, report: Report) -> type[Plugin[Any]] | None:
    name = draft.node.uses
    try:
        return _load(kind, name)
    except RunError:
        mend = suggestion(name, sorted(available(kind)), "Install the package that provides it, or choose from")
        report.refuse(draft.at / kind, f"There is no {kind} {quoted(name)}.{mend}")
    except ImportError as error:
        report.refuse(draft.at / kind, f"The {kind} {quoted(name)} does not import: {error}. Reinstall its package.")
    return None


_load = functools.cache(load_plugin)


def _unfilled(declared: type[Settings], values: dict[str, Any]) -> Settings | None:
    """The settings as `requirements` and `is_live` see them."""
    try:
        return build(declared, values)
    except TypeError:
        if not has_variable(values):
            raise
        # A rule met ${NAME} in place of a number, and waits for the start.
        return build(type(declared.__name__, (declared,), {"__post_init__": lambda _: None}), values)


def _as_stored(given: Any, converted: Any) -> Any:
    """As it was written, but for numbers that stand for text."""
    if isinstance(given, dict) and isinstance(converted, dict):
        return {key: _as_stored(value, converted.get(key)) for key, value in given.items()}
    if isinstance(given, list) and isinstance(converted, list | tuple):
        return [_as_stored(*pair) for pair in zip(given, converted, strict=True)]
    return converted if type(converted) is str else given


def _mount_paths(draft: Draft, plugin: type[Plugin[Any]], root: Path, report: Report) -> None:
    node = draft.node
    for setting in plugin.PATHS:
        value, at = node.settings.get(setting), draft.at / setting
        found = plugin.locate(setting, value) if value and isinstance(value, str) else None
        if found is None:
            continue
        path, writable = found.path, node.kind == "sink" and not found.only_read
        node.mounts.append(mount_for(root, node.name, setting, path, writable, found.prefix))
        if (node.live or node.incremental) and is_pattern(root, path):
            path = node.mounts[-1].source  # its files may be yet to come
        (check_writable if writable else check_readable)(root, path, at, report)


def _own_distribution(kind: PluginKind, name: str) -> list[str]:
    """How to install a plugin that came from another package."""
    if name in (*built_in(kind), RESULTS):
        return []
    from importlib.metadata import entry_points
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    distribution = entry_points(group=f"composer.{kind}s")[name].dist
    assert distribution
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    url, vcs = origin.get("url"), origin.get("vcs_info")
    if url is None:
        return [f"{distribution.name}=={distribution.version}"]
    within = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    if vcs:
        return [f"{distribution.name} @ {vcs['vcs']}+{url}@{vcs['commit_id']}{within}"]
    return [url2pathname(urlsplit(url).path) if url.startswith("file:") else f"{distribution.name} @ {url}{within}"]
