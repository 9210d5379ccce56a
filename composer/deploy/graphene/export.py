"""Eclipse Graphene: the files that its orchestrator reads, and the components as servers that it can call."""

import dataclasses
import io
import json
import pkgutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from broker_runtime.api.brick import BrickBase
from broker_runtime.data.blueprint import GRPC_PORT, Node, dump_blueprint
from broker_runtime.engine.placement import PREFIX, Placement
from broker_runtime.engine.plugins import load_plugin
from broker_runtime.serving.models.settings import DESCRIPTORS, settings_of
from broker_runtime.system import variables
from composer.check.plan import Plan
from composer.deploy.description.models import models_of
from composer.deploy.description.service import Data, Deployment, Service, Volume, literal, revision_of
from composer.deploy.description.solution import blueprint_config, describe_solution
from composer.deploy.docker import compose, spelling
from composer.deploy.graphene.contracts import Exported, contracts_of
from composer.deploy.kubernetes import manifests
from composer.deploy.yaml_text import yaml_text
from composer.errors import UsageError
from composer.generated import sync_folder
from composer.spec.protoc import compile_descriptors

ORCHESTRATOR = "orchestrator"
_NETWORK = "graphene"
ORCHESTRATOR_LABEL = "composer/orchestrator-of"


def write(plan: Plan, images: Mapping[str, str], folder: Path) -> str:
    _check(plan)
    nodes = [msgspec.structs.replace(node, replicas=1, scaling=None) for node in plan.blueprint.nodes]
    plan = dataclasses.replace(plan, blueprint=msgspec.structs.replace(plan.blueprint, nodes=nodes))
    first_caller = {member: model.callers[0] for model in models_of(plan.blueprint) for member in model.callers}
    exported = contracts_of(plan, {node.name: first_caller.get(node.name, node.name) for node in nodes})
    blueprint = _blueprint(plan, images, exported)
    deployment = _describe(plan, images, blueprint, exported)
    files = {
        "blueprint.json": blueprint,
        "dockerinfo.json": _docker_info(plan, deployment, exported),
        **{f"microservice/{one.container}.proto": one.proto for one in exported.values()},
        **_manifests(deployment),
    }
    spelling.make_data_folders(deployment)
    network = f"{deployment.name}-{deployment.identity}"
    # The project is named, as every export's folder is called the same. The orchestrator joins a network of that name.
    services = compose.document(deployment, folder)["services"]
    networks = {_NETWORK: {"name": "${COMPOSE_PROJECT_NAME}"}}
    text = yaml_text({"name": network, "services": services, "networks": networks}).encode()
    sync_folder(folder, {**files, "solution.zip": _zipped(files), compose.FILE: text})
    return f"docker compose -f {folder / compose.FILE} up\n# and Graphene's orchestrator, on the network {network}"


def _check(plan: Plan) -> None:
    found = [f"{node.name} {obstacle}" for node in plan.blueprint.nodes for obstacle in _obstacles(plan, node)]
    if found:
        lines = "".join(f"\n  {line}" for line in found)
        raise UsageError(
            f"{plan.file.name} cannot run under Graphene's orchestrator. Export it to kubernetes or swarm.{lines}"
        )


def _obstacles(plan: Plan, node: Node) -> Iterator[str]:
    part = plan.parts[node.name]
    if node.name.lower() == ORCHESTRATOR:
        yield "has the orchestrator's own name."
    if part.finishes or _is_ready_made_and_finishes(plan, node):
        yield "has work to do at the end of its input, which the orchestrator never signals."
    if node.tick or node.event_time:
        yield "needs ticks or watermarks, which the orchestrator has not."
    if any(connection.first for connection in plan.blueprint.inputs(node.name)):
        yield 'has an input that is read "first", and the orchestrator keeps no such order.'
    if node.kind != "brick" and node.uses in ("endpoint", "reply"):
        yield "serves requests, which needs Composer's own links."
    if node.kind == "sink" and not getattr(load_plugin("sink", node.uses), "ADDS", False):
        yield "writes its output once, at an end that never comes."
    if node.kind == "service":
        *imports, file = FileDescriptorSet.FromString(part.sources[DESCRIPTORS].read_bytes()).file
        if imports or file.package or file.enum_type or file.syntax != "proto3" or len(file.service) > 1:
            yield "has a .proto file that is not proto3 with one service and no package, import or top-level enum."
        if settings_of(node).keep or any(variables.references(settings_of(node).address)):
            yield 'has "keep", or a variable for its address; the orchestrator calls the model itself.'


def _is_ready_made_and_finishes(plan: Plan, node: Node) -> bool:
    entry = plan.parts[node.name].entry
    if entry is None or not entry.module.startswith("broker_runtime."):
        return False
    brick = pkgutil.resolve_name(f"{entry.module}:{entry.name or 'Brick'}")
    return getattr(brick, "finish", BrickBase.finish) is not BrickBase.finish


def _blueprint(plan: Plan, images: Mapping[str, str], exported: dict[str, Exported]) -> bytes:
    """The orchestrator and the components read the same file."""
    nodes = []
    for node in (node for node in plan.blueprint.nodes if exported[node.name].container == node.name):
        operations = [each for one in exported.values() if one.container == node.name for each in one.operations]
        image = settings_of(node).image if node.kind == "service" else images[node.name]
        theirs = {"node_type": "MLModel", "image": image, "proto_uri": f"microservice/{node.name}.proto"}
        nodes.append(msgspec.structs.replace(node, operation_signature_list=operations, **theirs))
    return dump_blueprint(msgspec.structs.replace(plan.blueprint, nodes=nodes))


def _describe(plan: Plan, images: Mapping[str, str], blueprint: bytes, exported: dict[str, Exported]) -> Deployment:
    """Servers with no connector and no TLS, so only the orchestrator may reach them. It calls a model itself."""
    usual = describe_solution(plan, images)
    served = {node.name for node in plan.blueprint.nodes if node.kind != "service"}
    servers = [_server(it, blueprint, exported[it.member]) for it in usual.services if it.member in served]
    models = [it for it in usual.services if it.origin == "model"]
    return dataclasses.replace(
        usual,
        identity=f"{usual.identity}-graphene",
        services=tuple(dataclasses.replace(it, networks=(_NETWORK,)) for it in (*servers, *models)),
        outside_callers={ORCHESTRATOR_LABEL: usual.name},
    )


def _server(service: Service, blueprint: bytes, exported: Exported) -> Service:
    environment = {name: value for name, value in service.environment.items() if not name.startswith(PREFIX)}
    if exported.rpcs:
        with tempfile.TemporaryDirectory() as scratch:
            (file := Path(scratch, "model.proto")).write_bytes(exported.proto)
            rpcs = msgspec.structs.replace(exported.rpcs, descriptors=compile_descriptors([file], file.parent))
        environment |= Placement(graphene=literal(msgspec.json.encode(rpcs).decode())).environment()
    volumes: tuple[Volume, ...] = (blueprint_config(blueprint), *service.mounted(Data))
    return dataclasses.replace(
        service, revision=revision_of(volumes), environment=environment, volumes=volumes, endless=True
    )


def _manifests(deployment: Deployment) -> dict[str, bytes]:
    claims = [manifests.volume_claim(deployment, "data")] if deployment.mounted(Data) else []
    files = {"shared": [*manifests.config_maps(deployment), *claims]}
    files |= {f"{it.name}_deployment": manifests.confined_server(deployment, it) for it in deployment.services}
    return {f"deployments/{name}.yaml": yaml_text(*objects).encode() for name, objects in files.items() if objects}


def _docker_info(plan: Plan, deployment: Deployment, exported: dict[str, Exported]) -> bytes:
    addresses = {it.member.removesuffix(".model"): f"{it.name}:{it.listens}" for it in deployment.services}
    for node in plan.blueprint.nodes:
        if node.kind == "service" and settings_of(node).address:
            addresses[node.name] = settings_of(node).address
    addresses = {name: address for name, address in addresses.items() if exported[name].container == name}
    entries = [
        {"container_name": name, "ip_address": host, "port": port}
        for name, address in (addresses | {ORCHESTRATOR: f"{ORCHESTRATOR}:{GRPC_PORT}"}).items()
        for host, _, port in [address.rpartition(":")]
    ]
    return json.dumps({"docker_info_list": entries}, indent=2).encode() + b"\n"


def _zipped(files: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            member = zipfile.ZipInfo(name)  # with a fixed date, so that the same export is the same file
            member.external_attr = 0o644 << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
