import json
import re
import threading
import zipfile

import grpc
import pytest
import yaml
from google.protobuf import descriptor_pb2, descriptor_pool

from composer.build.codegen.stage import stage
from composer.check.planning import plan
from composer.deploy.graphene import tgif
from composer.errors import UsageError
from composer.spec.proto_files import read_proto
from composer.workflows.convert import convert
from tests.broker_runtime.foreign.support import lines
from tests.broker_runtime.serving.models.estate import CSV, HOUSES, out, serving
from tests.composer.deploy.exported import HOT, OTHERS, export, servers, weather
from tests.support import wait_until


def orchestrate(folder, info):
    """As Graphene does: ask each rpc that takes Empty until it fails, and pass every message on as it is."""
    nodes = json.loads((folder / "blueprint.json").read_text())["nodes"]
    channels = {it["container_name"]: grpc.insecure_channel(f"{it['ip_address']}:{it['port']}") for it in info}
    operations = {
        (node["container_name"], one["operation_signature"]["operation_name"]): one
        for node in nodes
        for one in node["operation_signature_list"]
    }

    def call(container, rpc, message):
        service = re.search(r"^service (\w+)", (folder / f"microservice/{container}.proto").read_text(), re.M)[1]
        for reply in channels[container].unary_stream(f"/{service}/{rpc}")(message):
            for target in operations[container, rpc]["connected_to"]:
                call(target["container_name"], target["operation_signature"]["operation_name"], reply)

    def pull(*operation):
        try:
            while True:
                call(*operation, b"")
        except grpc.RpcError as error:
            print(operation, "ended with", error.code(), error.details())  # shown if the test fails

    for key, operation in operations.items():
        if operation["operation_signature"]["input_message_name"] == "Empty":
            threading.Thread(target=pull, args=key, daemon=True).start()


def callable_nodes(info):
    return [entry for entry in info["docker_info_list"] if entry["container_name"] != "orchestrator"]


def test_an_orchestrator_drives_a_broker_a_selector_and_sinks(project):
    folder = export(weather(project))
    with servers(folder) as info:
        orchestrate(folder, callable_nodes(info))
        files = [project.root / "hot.jsonl", project.root / "others.jsonl"]
        wait_until(lambda: [len(lines(file)) for file in files] == [len(HOT), len(OTHERS)], "the results")
    assert (project.jsonl("hot.jsonl"), project.jsonl("others.jsonl")) == (HOT, OTHERS)
    assert "no third day" in (project.root / "grade.log").read_text()


def test_an_orchestrator_calls_a_service_between_our_components(project):
    with serving(project) as model:
        components = {"houses": CSV, "price": model | {"rpc": "predict"}, "out": out("prices")}
        folder = export(project.solution(components, ["houses -> price -> out"]))
        with servers(folder) as info:
            orchestrate(folder, callable_nodes(info))
            wait_until(lambda: len(lines(project.root / "out/prices.jsonl")) == len(HOUSES), "the prices")
    assert project.jsonl("out/prices.jsonl") == [{"id": n, "price": 10.0 * n} for n in HOUSES]


def test_the_files_keep_graphenes_rules_and_convert_back(project):
    project.write("plain.py", "def process(packet): return packet\n")
    folder = export(weather(project, others={"brick": "plain.py"}))
    merged = {}
    for proto in folder.glob("microservice/*.proto"):
        [file] = descriptor_pb2.FileDescriptorSet.FromString(read_proto(proto).descriptors).file
        assert (file.package, len(file.enum_type), len(file.service), file.syntax) == ("", 0, 1, "proto3")
        assert all(merged.setdefault(message.name, message) == message for message in file.message_type)
    descriptor_pool.DescriptorPool().Add(descriptor_pb2.FileDescriptorProto(name="all", message_type=merged.values()))
    assert {
        "blueprint.json",
        "dockerinfo.json",
        "microservice/grade.proto",
        "deployments/grade_deployment.yaml",
    } <= set(zipfile.ZipFile(folder / "solution.zip").namelist())
    written, _ = convert(folder / "solution.zip", project.root / "back")
    assert len(plan(written).blueprint.connections) == 3


def test_the_servers_are_confined_and_hold_no_keys(project):
    import kubernetes_validate

    folder = export(weather(project))
    for service in yaml.safe_load((folder / "docker-compose.yml").read_text())["services"].values():
        assert service["networks"] == ["graphene"] and "ports" not in service and "keys" not in str(service["volumes"])
    policy, *others = yaml.safe_load_all((folder / "deployments/grade_deployment.yaml").read_text())
    assert policy["spec"]["ingress"][0]["from"] == [
        {"podSelector": {"matchLabels": {"composer/orchestrator-of": "test"}}}
    ]
    for manifest in (policy, *others):
        kubernetes_validate.validate(manifest, "1.30", strict=True)


def test_what_needs_the_end_of_a_stream_is_refused(project):
    project.write("total.py", "class Brick:\n    def process(self, packet): pass\n    def finish(self): pass\n")
    with pytest.raises(UsageError, match="hot has work to do at the end of its input"):
        export(weather(project, hot={"brick": "total.py"}))


def tgif_of_nested_rows(project):
    code = "from dataclasses import dataclass\n@dataclass\nclass Row:\n    sizes: list[int]\n"
    project.write("b.py", code + "@dataclass\nclass Frame:\n    rows: list[Row]\ndef process() -> Frame: ...\n")
    checked = plan(project.solution({"b": {"brick": "b.py"}, "out": out("o")}, ["b -> out"]))
    stage(checked, project.root / "build")
    tgif.write_all(checked.blueprint, {"b": "registry.example/b:1", "out": "o"}, project.root / "build")
    return json.loads((project.root / "build/out/TGIF.json").read_text())


def test_tgif_has_the_shape_of_acumoss_own(project, samples):
    ours = tgif_of_nested_rows(project)
    theirs = json.loads((samples / "acumos/acumos+design-studio/TOSCAGeneratorClient/Tgif.json").read_text())
    assert ours.keys() - {"notice"} == theirs.keys() and ours["self"].keys() == theirs["self"].keys()
    assert ours["services"]["calls"][0].keys() == theirs["services"]["calls"][0].keys()


def test_tgif_spells_out_nested_messages(project):
    ours = tgif_of_nested_rows(project)
    assert ours.keys() == {"notice", "self", "streams", "services", "parameters", "auxiliary", "artifacts"}
    sizes = {"name": "sizes", "rule": "repeated", "tag": "1.1", "type": "int64"}
    rows = {"complexType": {"messageName": "Row", "messageargumentList": [sizes]}}
    rows |= {"name": "rows", "rule": "repeated", "tag": "1", "type": "Row"}
    assert ours["services"]["provides"][0]["request"]["format"] == [
        {"messageName": "Frame", "messageargumentList": [rows]}
    ]
