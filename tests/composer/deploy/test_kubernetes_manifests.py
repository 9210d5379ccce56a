import kubernetes_validate
import pytest
import yaml

from composer.check.planning import plan
from composer.deploy.kubernetes import manifests as kubernetes
from tests.composer.deploy.conftest import AWKWARD_TEXT


def export(planned, folder, endless=False):
    steps = kubernetes.write(*planned(endless), folder)
    listed = yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]
    return [it for name in [*listed, "shell.yaml"] for it in yaml.safe_load_all((folder / name).read_text())], steps


def of_kind(objects, *kinds):
    return [it for it in objects if it["kind"] in kinds]


def pods_of(objects):
    return [it["spec"]["template"] for it in of_kind(objects, "Job", "Deployment")] + of_kind(objects, "Pod")


@pytest.mark.parametrize(("endless", "kind"), [(False, "Job"), (True, "Deployment")])
def test_the_export_is_strictly_valid_and_restricted(planned, tmp_path, endless, kind):
    objects, _ = export(planned, tmp_path / "export", endless)

    for each in objects:
        kubernetes_validate.validate(each, "1.30", strict=True)
    assert len(of_kind(objects, kind)) == len(of_kind(objects, "Job", "Deployment")) == 7
    assert len({(each["kind"], each["metadata"]["name"]) for each in objects}) == len(objects)
    for pod in (pod["spec"] for pod in pods_of(objects)):
        assert (pod["enableServiceLinks"], pod["automountServiceAccountToken"]) == (False, False)
        assert pod["securityContext"]["runAsNonRoot"]
        assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
        assert pod["containers"][0]["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
        kinds = {key for volume in pod["volumes"] for key in volume} - {"name"}
        assert kinds <= {"emptyDir", "configMap", "secret", "persistentVolumeClaim"}


def test_every_address_claim_and_secret_leads_somewhere(planned, tmp_path):
    objects, steps = export(planned, tmp_path / "export")
    pods = pods_of(objects)
    names = {each["metadata"]["name"] for each in objects}

    for service in of_kind(objects, "Service"):
        [pod] = [it for it in pods if service["spec"]["selector"].items() <= it["metadata"]["labels"].items()]
        env = {variable["name"]: variable.get("value") for variable in pod["spec"]["containers"][0]["env"]}
        assert env["COMPOSER_ADDRESS"] == f"{service['metadata']['name']}:8061"
        assert env["COMPOSER_CONNECTOR"].removesuffix(":8061") in names
        assert env.get("TEXT") in (None, AWKWARD_TEXT.replace("$", "$$"))
    for volume in (volume for pod in pods for volume in pod["spec"]["volumes"] if "emptyDir" not in volume):
        [source] = [value for key, value in volume.items() if key != "name"]
        assert next(iter(source.values())) in names
    [policy] = of_kind(objects, "NetworkPolicy")
    assert [("from" in rule, rule["ports"][0]["port"]) for rule in policy["spec"]["ingress"]] == [
        (True, 8061),
        (False, 9100),
    ]
    assert '--from-literal=API_TOKEN="$API_TOKEN"' in steps
    assert "hush-hush" not in yaml.dump(objects) + steps
    assert sum("nvidia.com/gpu" in pod["spec"]["containers"][0]["resources"].get("limits", ()) for pod in pods) == 2


def test_the_replicas_of_a_cached_brick_share_one_claim_and_one_node(project, tmp_path):
    project.write("rows.csv", "n\n1\n")
    project.write("ask.py", "def process(row): return row")
    ask = {"brick": "ask.py", "cache": True, "replicas": 2}
    made = plan(project.solution({"rows": {"broker": "csv", "path": "rows.csv"}, "ask": ask}, ["rows -> ask"]))
    objects, _ = export(lambda _: (made, dict.fromkeys(["rows", "ask", "connector"], "image")), tmp_path / "export")

    assert "test-cache" in [claim["metadata"]["name"] for claim in of_kind(objects, "PersistentVolumeClaim")]
    claim = {"name": "cache", "persistentVolumeClaim": {"claimName": "test-cache"}}
    sharers = [pod["spec"] for pod in pods_of(objects) if claim in pod["spec"]["volumes"]]
    assert len(sharers) == 2
    assert all("podAffinity" in pod["affinity"] for pod in sharers)
