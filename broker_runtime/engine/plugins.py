"""Finds brokers and sinks by name: the built-in ones, and those that other packages add by entry point."""

import pkgutil
from importlib.util import find_spec
from typing import Any, Literal

from broker_runtime.api.plugin import Plugin
from broker_runtime.errors import RunError

PluginKind = Literal["broker", "sink"]
RESULTS = "broker_runtime.builtin.packed:PackedSink"  # by which Python gets a flow's results; no list offers it


def built_in(kind: PluginKind) -> dict[str, str]:
    """Each module of `brokers/` or `sinks/` is one plugin, which it names PLUGIN."""
    package = find_spec(f"broker_runtime.builtin.{kind}s")
    modules = pkgutil.iter_modules(package.submodule_search_locations) if package else ()
    return {module.name: f"broker_runtime.builtin.{kind}s.{module.name}:PLUGIN" for module in modules}


def available(kind: PluginKind) -> dict[str, str]:
    # Reading entry points takes longer than all else here, so built-in plugins are found without it.
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=f"composer.{kind}s")} | built_in(kind)


def load_plugin(kind: PluginKind, name: str) -> type[Plugin[Any]]:
    reference = (name if name == RESULTS else built_in(kind).get(name)) or available(kind).get(name)
    if reference is None:
        raise RunError(f'There is no {kind} "{name}". Install the package that provides it.')
    plugin: type[Plugin[Any]] = pkgutil.resolve_name(reference)
    return plugin
