"""A Titan flow file. Each of its flows becomes a part of one solution."""

from pathlib import Path
from typing import Any

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.api.plugin import Settings
from broker_runtime.system.wording import quoted, suggestion
from composer.spec.declared import Converter
from composer.spec.document import Document, Location, read_document
from composer.spec.frontends.translation import Translation, legal_name
from composer.spec.model import name_from_folder


class _File(Settings, frozen=True, rename="pascal"):
    bricks: list[Any]
    flows: list[Any]


class _Type(Settings, frozen=True, rename="pascal"):
    name: str
    module: str


class _Flow(Settings, frozen=True, rename="pascal"):
    name: str
    bricks: list[Any]
    connections: list[Any] = []


class _Brick(Settings, frozen=True, rename={"brick": "Brick", "name": "Name", "parameters": "Parameters"}):
    brick: str
    name: str = ""
    parameters: dict[str, Any] | None = None
    autoscale: bool = False
    autoscale_max_instances: int = 2
    autoscale_queue_level: int = 25


class _Ports(Settings, frozen=True, rename="pascal"):
    source: str = DEFAULT_PORT
    target: str = DEFAULT_PORT


class _Connection(Settings, frozen=True, rename="pascal"):
    source: str
    target: str
    ports: _Ports = _Ports()


def translate(file: Path, document: Document) -> Translation:
    out = Translation(file, document)

    if not (keys := Converter(out.mistakes).struct(_File, document.value, out.at, "a Titan file")):
        return out
    modules = {one.name: (one.module, at / "Module") for one, at in out.each(_Type, keys.bricks, out.at / "Bricks")}
    flows = out.each(_Flow, keys.flows, out.at / "Flows")
    out.value["name"] = legal_name(flows[0][0].name) if len(flows) == 1 else name_from_folder(Path(file.stem))
    for flow, at in flows:
        prefix = f"{flow.name} " * (len(flows) > 1)
        bricks = out.each(_Brick, flow.bricks, at / "Bricks")
        for brick, place in bricks:
            _add_brick(out, legal_name(prefix + (brick.name or brick.brick)), brick, modules, place)
        for link, place in out.each(_Connection, flow.connections, at / "Connections"):
            ends = (prefix + link.source, link.ports.source), (prefix + link.target, link.ports.target)
            out.connection(
                " -> ".join(legal_name(name) + f".{port}" * (port != DEFAULT_PORT) for name, port in ends), place
            )
    return out


def _add_brick(
    out: Translation, name: str, brick: _Brick, modules: dict[str, tuple[str, Location]], at: Location
) -> None:
    if brick.brick not in modules:
        return out.refuse(at / "Brick", f"{quoted(brick.brick)} is not in Bricks.{suggestion(brick.brick, modules)}")
    module, module_at = modules[brick.brick]
    options = _defaults_beside_package(out.file.parent / module) | (brick.parameters or {})
    out.component(name, {"brick": module, "options": options}, at, brick=module_at, options=at / "Parameters")
    if brick.autoscale:
        out.notice(
            at / "autoscale",
            f"{name} runs as one process, as each replica would have its own state. To follow the load, run "
            f'`compose convert` and give it "replicas": {{"min": 1, "max": {brick.autoscale_max_instances}}}.',
        )


def _defaults_beside_package(module: Path) -> dict[str, Any]:
    """Titan looks for config.yml beside a package, where Composer looks within it."""
    config = module.parent / "config.yml"
    is_beside = module.is_dir() and config.is_file() and not (module / config.name).exists()
    defaults = read_document(config).value if is_beside else {}
    return defaults if isinstance(defaults, dict) else {}
