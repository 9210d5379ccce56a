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
from composer.deploy.deployment import Deployment, Service, describe
from composer.deploy.graphene_contracts import Exported, contracts_of
from composer.deploy.graphene_deployments import compose_file, manifests
from composer.errors import UsageError
from composer.generated import sync_folder
from composer.spec.protoc import compile_descriptors

ORCHESTRATOR = "orchestrator"


def write(plan: Plan, images: Mapping[str, str], folder: Path) -> str:
    check(plan)
    nodes = [msgspec.structs.replace(node, replicas=1) for node in plan.blueprint.nodes]
    plan = dataclasses.replace(plan, blueprint=msgspec.structs.replace(plan.blueprint, nodes=nodes))
    usual = describe(plan, images)
    first_caller = {member: model.callers[0] for model in usual.models for member in model.callers}
    exported = contracts_of(plan, {node.name: first_caller.get(node.name, node.name) for node in nodes})
    deployment = dataclasses.replace(
        usual,
        blueprint=_blueprint(plan, images, exported),
        services=tuple(_server(it, exported[it.member]) for it in usual.services if it.member in exported),
    )
    files = {
        "blueprint.json": deployment.blueprint,
        "dockerinfo.json": _docker_info(deployment, exported),
        **{f"microservice/{one.container}.proto": one.proto for one in exported.values()},
        **manifests(deployment),
    }
    text, network = compose_file(deployment, folder)
    sync_folder(folder, {**files, "solution.zip": _zipped(files), "docker-compose.yml": text})
    return (
        f"docker compose -f {folder / 'docker-compose.yml'} up\n# and Graphene's orchestrator, on the network {network}"
    )


def check(plan: Plan) -> None:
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


def _server(service: Service, exported: Exported) -> Service:
    """For a `service` component, this only lends its mounts and variables to the model."""
    environment = {name: value for name, value in service.environment.items() if not name.startswith(PREFIX)}
    if exported.face:
        with tempfile.TemporaryDirectory() as scratch:
            (file := Path(scratch, "model.proto")).write_bytes(exported.proto)
            face = msgspec.structs.replace(exported.face, descriptors=compile_descriptors([file], file.parent))
        environment |= Placement(graphene=msgspec.json.encode(face).decode()).environment()
    return dataclasses.replace(service, environment=environment)


def _docker_info(deployment: Deployment, exported: dict[str, Exported]) -> bytes:
    addresses = {service.member: f"{service.name}:{GRPC_PORT}" for service in deployment.services}
    addresses |= {model.callers[0]: f"{model.name}:{model.port}" for model in deployment.models}
    for node in deployment.plan.blueprint.nodes:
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
