"""`compose run --limit`: a run on each source's first packets, with outputs, state and dead letters of its own."""

import dataclasses
import itertools
import os
import re
import shutil
import sys
from pathlib import Path, PurePosixPath
from typing import Any, cast

from msgspec.structs import replace

from broker_runtime.engine.plugins import RESULTS, built_in, load_plugin
from composer.check.plan import Plan
from composer.check.planning import load, plan_of
from composer.deploy.local.lock import only_run
from composer.errors import InvalidSolution
from composer.folders import home_of, letters_folder
from composer.spec.keys import BrickKeys, ServiceKeys
from composer.spec.model import Component, Solution
from composer.workflows.run import run
from composer.workflows.settings import RunSettings

SHOWN_ROWS, LONGEST_ROW = 5, 200
_FILE_SINKS = ("bytes", "csv", "jsonl", "parquet")
# With these a source would take from the real run, or leave its position with the server.
_SHARED = {"kafka": ("group",), "mqtt": ("client_id",)}


def run_trial(path: Path, limit: int, settings: RunSettings) -> int:
    for notice in plan_of(load(path)).notices:
        print(notice, file=sys.stderr)
    plan = trial_plan(load(path), limit)
    status = run(plan, dataclasses.replace(settings, fresh=True))
    if not settings.json_logs:
        print(*_outputs(plan), sep="\n", file=sys.stderr)
    return status


def trial_plan(solution: Solution, limit: int) -> Plan:
    """Also clears what the last trial left, but for its cache."""
    file = solution.file.with_name(f"{solution.file.name}.trial")
    home = home_of(file)
    folder = os.path.relpath(home, solution.root.resolve()).replace("${", "$${")
    kept = f"{folder}/kept"
    components = {name: _apart(component, f"{folder}/out/{name}") for name, component in solution.components.items()}
    for name in components.keys() - {link.connection.target for link in solution.links}:
        components[name] = dataclasses.replace(components[name], keys=replace(components[name].keys, replicas=1))
    plan = plan_of(dataclasses.replace(solution, components=components, state=kept, storage={}, metrics_port=None))
    for node in (node for node in plan.blueprint.nodes if not plan.blueprint.inputs(node.name)):
        _check_harmless(solution.components[node.name])
        node.limit = limit
    if plan.names_models:
        from composer.build.models import fetch_models

        fetch_models(plan)  # by the real lock, and into the real run's folder
    home.mkdir(parents=True, exist_ok=True)
    with only_run(home):
        for left in (home / "out", letters_folder(file, kept)):
            shutil.rmtree(left, ignore_errors=True)
    parts = {name: dataclasses.replace(part, models={}) for name, part in plan.parts.items()}
    return dataclasses.replace(plan, file=file, parts=parts)


def _apart(component: Component, folder: str) -> Component:
    keys, uses = component.keys, component.uses
    if isinstance(keys, BrickKeys):
        outputs = {name: f"{folder}/{number}" for number, name in enumerate(keys.outputs)}
        return dataclasses.replace(component, keys=replace(keys, outputs=outputs))
    if isinstance(keys, ServiceKeys) and keys.shared_folder:
        return dataclasses.replace(component, keys=replace(keys, shared_folder=folder))
    if component.kind == "broker":
        return dataclasses.replace(component, settings=_broker_settings(component))
    if component.kind != "sink" or uses in ("stdout", "reply", RESULTS):
        return component
    if uses not in _FILE_SINKS:
        keys = replace(keys, sink="jsonl", replicas=1)
        return dataclasses.replace(component, uses="jsonl", keys=keys, settings={"path": f"{folder}.jsonl"})
    suffixes = "".join(re.findall(r"\.\w+", PurePosixPath(str(component.settings.get("path"))).name)[-2:])
    settings = {key: value for key, value in component.settings.items() if key != "storage"}
    return dataclasses.replace(component, settings=settings | {"path": folder + suffixes})


def _broker_settings(broker: Component) -> dict[str, Any]:
    left_out = ("incremental", *_SHARED.get(broker.uses, ()))
    settings = {key: value for key, value in broker.settings.items() if key not in left_out}
    if broker.uses == "mqtt":
        topics = [settings["topic"]] if isinstance(settings["topic"], str) else settings["topic"]
        settings["topic"] = [re.sub(r"^\$(share/[^/]+|queue)/", "", topic) for topic in topics]
    return settings


def _check_harmless(source: Component) -> None:
    if source.kind != "broker":
        return
    if source.uses == "endpoint":
        problem = "An endpoint has no first packets of its own. Run it without --limit, and call it."
    elif source.uses not in built_in("broker") and not cast(Any, load_plugin("broker", source.uses)).REPLAYS:
        problem = "This source cannot be read twice, so a trial would take its packets from the real run."
    else:
        return
    raise InvalidSolution([source.at.mistake(problem)])


def _outputs(plan: Plan) -> list[str]:
    lines = ["This was a trial: the real outputs, state and source positions are as they were."]
    for path in sorted((plan.home / "out").glob("[!.]*")):
        if path.is_dir() and not any(path.iterdir()):
            continue
        lines.append(f"{path.name.partition('.')[0]} wrote {os.path.relpath(path)}")
        if path.is_file() and path.suffix in (".csv", ".tsv", ".jsonl", ".ndjson"):
            with path.open(errors="replace") as file:
                rows = [row.rstrip("\n") for row in itertools.islice(file, SHOWN_ROWS)]
            lines += [f"  {row[:LONGEST_ROW]}{'…' * (len(row) > LONGEST_ROW)}" for row in rows]
    return lines
