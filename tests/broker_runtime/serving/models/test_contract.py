import json

import pytest
import yaml

from broker_runtime.data.blueprint import CONNECTOR
from composer.check.planning import plan
from composer.deploy.docker import compose, swarm
from composer.deploy.kubernetes import manifests as kubernetes
from composer.errors import InvalidSolution
from tests.broker_runtime.serving.models.estate import CSV, out, prepare

MODEL = {"service": "models/estate:1", "proto": "model.proto", "rpc": "predict"}


def planned(project, connections=("houses -> model -> out",), houses=CSV, **keys):
    prepare(project)
    return plan(project.solution({"houses": houses, "model": MODEL | keys, "out": out("o")}, list(connections)))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rpc": "predcit"}, 'model.proto has no rpc "predcit". Did you mean "predict"?'),
        ({"rpc": ""}, 'Say in "rpc" which to call: predict, quote,'),
        ({"rpc": "next"}, "next takes Empty, so model is a source. Turn the arrow."),
        ({"rpc": "record"}, "record gives Empty, which is nothing. Remove this connection."),
        ({"rpc": "total", "in_flight": 2}, "This needs a call for each packet"),
        ({"keep": ["id"]}, 'Price has a field "id" of its own.'),
        ({"proto": "modle.proto"}, 'Did you mean "model.proto"?'),
        ({"proto": "houses.csv"}, "houses.csv:1: Expected top-level statement"),
        ({"service": "two words"}, "Expected an image"),
        ({"address": "http://host"}, "Expected HOST:PORT"),
        ({"imgae": "x"}, '"imgae" is not a key of a service.'),
        ({"houses": {"broker": "csv", "path": "houses.csv"}}, "model needs House.area (float)"),
    ],
)
def test_a_mistake_is_named_before_anything_is_built(project, keys, message):
    with pytest.raises(InvalidSolution) as raised:
        planned(project, **keys)
    assert message in str(raised.value)


def test_run_says_that_it_starts_no_container(project):
    planned(project)
    assert "Use `compose up`; or start the model yourself" in project.compose("run", "solution.json", expect=2).stderr


@pytest.fixture
def deployed(project):
    checked = planned(project, replicas=2, shared_folder="shared", env={"KEY": "a$b ${MODEL_KEY}"})
    return checked, {name: f"registry.example/{name}" for name in (*checked.parts, CONNECTOR)}


@pytest.mark.parametrize("target", [compose, swarm])
def test_each_model_shares_a_network_with_its_caller_alone(project, deployed, target):
    target.write(*deployed, project.root / "deploy")
    document = yaml.safe_load((project.root / "deploy" / target.FILE).read_text())
    services = {entry["labels"]["composer.member"]: entry for entry in document["services"].values()}
    for replica in ("model.0", "model.1"):
        model = services[f"{replica}.model"]
        [network] = model["networks"]
        assert document["networks"][network]["internal"] is True
        joined = {member for member, entry in services.items() if network in entry.get("networks", ())}
        assert joined == {replica, f"{replica}.model"}
        assert model["environment"] == {
            "SHARED_FOLDER_PATH": "/shared",
            "KEY": "a$$b ${MODEL_KEY:?MODEL_KEY is not set}",
        }
        assert [volume["target"] for volume in model["volumes"]] == ["/shared"]
        assert not {"ports", "secrets"} & model.keys()
        assert services[replica]["environment"]["COMPOSER_MODEL"] == f"{network}:8061"


def test_on_kubernetes_a_policy_admits_the_caller_alone(project, deployed):
    import kubernetes_validate

    kubernetes.write(*deployed, project.root / "deploy")
    objects = [
        it for file in (project.root / "deploy").glob("[mnw]*.yaml") for it in yaml.safe_load_all(file.read_text())
    ]
    pods = {it["metadata"]["name"]: it["spec"]["template"] for it in objects if "template" in it["spec"]}

    def chosen(selector):
        return {
            name for name, pod in pods.items() if selector["matchLabels"].items() <= pod["metadata"]["labels"].items()
        }

    for replica in ("test-model-0", "test-model-1"):
        policies = [it["spec"] for it in objects if it["kind"] == "NetworkPolicy"]
        [policy] = [it for it in policies if f"{replica}-model" in chosen(it["podSelector"])]
        assert [chosen(peer["podSelector"]) for rule in policy["ingress"] for peer in rule["from"]] == [{replica}]
        assert policy["policyTypes"] == ["Ingress", "Egress"] and "egress" not in policy
        pod = pods[f"{replica}-model"]["spec"]
        assert {"name": "KEY", "value": "a$$b $(MODEL_KEY)"} in pod["containers"][0]["env"]
        assert "keys" not in json.dumps(pod["volumes"])
    for manifest in yaml.safe_load_all((project.root / "deploy/models.yaml").read_text()):
        kubernetes_validate.validate(manifest, "1.30", strict=True)
