import json
import shutil
from collections import defaultdict

import kubernetes_validate
import pytest
import yaml

from composer.check.books import check_book
from composer.check.planning import plan
from composer.deploy.kubernetes import manifests as kubernetes
from composer.errors import InvalidSolution, UsageError
from tests.composer.build.images.support import run
from tests.composer.deploy.conftest import AWKWARD_TEXT
from tests.composer.workflows.books import support as books

IMAGES = defaultdict(lambda: "localhost/image:1")
ON_GPUS = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def export(folder, subject, images=IMAGES, architectures=()):
    steps = kubernetes.write(subject, images, folder, architectures)
    files = (it for it in folder.glob("*.yaml") if it.stem not in ("kustomization", "references"))
    objects = [it for file in files for it in yaml.safe_load_all(file.read_text())]
    return objects, steps


def of_kind(objects, *kinds):
    return {it["metadata"]["name"]: it for it in objects if it["kind"] in kinds}


def pods_of(objects):
    workloads = of_kind(objects, "Job", "Deployment").items()
    return {name: it["spec"]["template"] for name, it in workloads} | of_kind(objects, "Pod")


def chosen(pods, labels):
    return {name for name, pod in pods.items() if labels.items() <= pod["metadata"]["labels"].items()}


def env_of(pod):
    """As the kubelet fills it in, as far as annotations go."""
    fields = {f"metadata.annotations['{key}']": it for key, it in pod["metadata"].get("annotations", {}).items()}
    env = {}
    for each in pod["spec"]["containers"][0]["env"]:
        value = each.get("value") or fields.get(each["valueFrom"].get("fieldRef", {}).get("fieldPath"), "")
        for name, earlier in env.items():
            value = value.replace(f"$({name})", earlier)
        env[each["name"]] = value
    return env


def ticking(project, work=None, keep=None, code="def process(row, **options): return row", **keys):
    project.write("tick.py", "def process(): return {'n': 1}")
    project.write("work.py", code)
    components = {
        "tick": {"brick": "tick.py", "poll": "1s"},
        "work": {"brick": "work.py", "replicas": 2, **(work or {})},
        "keep": keep or {"sink": "jsonl", "path": "s3://bucket/out"},
    }
    return plan(project.solution(components, ["tick -> work -> keep"], **keys))


@pytest.mark.parametrize(("endless", "kind"), [(False, "Job"), (True, "Deployment")])
def test_the_export_is_strictly_valid_and_restricted(planned, tmp_path, endless, kind):
    objects, _ = export(tmp_path / "export", *planned(endless), ["arm64"])

    for each in objects:
        kubernetes_validate.validate(each, "1.30", strict=True)
    assert len(of_kind(objects, kind)) == len(of_kind(objects, "Job", "Deployment")) == 6
    assert (
        of_kind(objects, kind)[next(it for it in pods_of(objects) if it.endswith("-work"))]["spec"][
            "replicas" if endless else "completions"
        ]
        == 2
    )
    assert len({(each["kind"], each["metadata"]["name"]) for each in objects}) == len(objects)
    for pod in (pod["spec"] for pod in pods_of(objects).values()):
        assert (pod["enableServiceLinks"], pod["automountServiceAccountToken"]) == (False, False)
        assert pod["securityContext"]["runAsNonRoot"] and "runAsUser" not in pod["securityContext"]
        assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
        assert pod["containers"][0]["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
        [term] = pod["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
        assert term["matchExpressions"] == [{"key": "kubernetes.io/arch", "operator": "In", "values": ["arm64"]}]
        kinds = {key for volume in pod["volumes"] for key in volume} - {"name"}
        assert kinds <= {"emptyDir", "configMap", "secret", "persistentVolumeClaim"}


def test_every_address_and_volume_leads_somewhere_and_no_secret_is_made(planned, project, tmp_path):
    objects, steps = export(tmp_path / "export", *planned())
    pods, names = pods_of(objects), {each["metadata"]["name"] for each in objects}

    for name, service in of_kind(objects, "Service").items():
        assert chosen(pods, service["spec"]["selector"]) == {name}
        assert env_of(pods[name])["COMPOSER_CONNECTOR"].removesuffix(":8061") in names
        assert env_of(pods[name]).get("TEXT") in (None, AWKWARD_TEXT.replace("$", "$$"))
    for volume in (
        it for pod in pods.values() for it in pod["spec"]["volumes"] if not it.keys() & {"emptyDir", "secret"}
    ):
        [source] = [value for key, value in volume.items() if key != "name"]
        assert next(iter(source.values())) in names
    [policy] = of_kind(objects, "NetworkPolicy").values()
    assert [("from" in it, it["ports"][0]["port"]) for it in policy["spec"]["ingress"]] == [(True, 8061), (False, 9100)]
    assert '--from-literal=API_TOKEN="$API_TOKEN"' in steps and "--on kubernetes" in steps and "delete jobs" in steps
    assert "hush-hush" not in yaml.dump(objects) + steps
    assert not of_kind(objects, "Secret") and not list(project.root.rglob("*.pem"))


def test_with_state_and_output_on_s3_every_pod_may_run_anywhere(project, tmp_path):
    objects, _ = export(tmp_path / "export", ticking(project, state="s3://bucket/state"))

    assert not of_kind(objects, "PersistentVolumeClaim", "Pod")
    assert of_kind(objects, "PodDisruptionBudget").keys() == {"test-tick", "test-work", "test-keep"}
    for pod in pods_of(objects).values():
        assert "affinity" not in pod["spec"] and "fsGroup" not in pod["spec"]["securityContext"]
        assert max(it["tolerationSeconds"] for it in pod["spec"]["tolerations"]) <= 20
        assert env_of(pod)["COMPOSER_PATIENCE"] == "900.0"


def test_those_that_share_a_claim_follow_the_pod_that_needs_a_gpu(project, tmp_path):
    project.write("model.bin", "")
    work = {"files": {"model": "model.bin"}, "resources": {"gpus": 1}, "kubernetes": {"node_selector": {"pool": "a"}}}
    objects, _ = export(tmp_path / "export", ticking(project, work, {"sink": "jsonl", "path": "out/all.jsonl"}))
    pods = pods_of(objects)

    def follows(name):
        return chosen(pods, pods[name]["spec"]["affinity"]["podAffinity"][REQUIRED][0]["labelSelector"]["matchLabels"])

    sharers = {"test-work", "test-keep", "test--shell"}
    assert (follows("test-keep"), follows("test-work")) == ({"test-work"}, sharers)
    assert {name for name, it in pods.items() if ON_GPUS in it["spec"].get("tolerations", ())} == sharers
    assert {name for name, it in pods.items() if it["spec"].get("nodeSelector") == {"pool": "a"}} == sharers
    assert pods["test--shell"]["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    assert "affinity" not in pods["test-connector"]["spec"]
    assert of_kind(objects, "PodDisruptionBudget").keys() == {"test-tick"}


def test_those_that_share_a_claim_cannot_ask_for_different_nodes(project, tmp_path):
    project.write("model.bin", "")
    work = {"files": {"model": "model.bin"}, "kubernetes": {"node_selector": {"pool": "a"}}}
    keep = {"sink": "jsonl", "path": "out/all.jsonl", "kubernetes": {"node_selector": {"pool": "b"}}}

    with pytest.raises(UsageError, match='work and keep share a volume claim, and so a node, but differ in "pool"'):
        export(tmp_path / "export", ticking(project, work, keep))
    objects, _ = export(tmp_path / "export", ticking(project, work, keep, kubernetes={"shared_storage": True}))

    assert not any("affinity" in pod["spec"] for pod in pods_of(objects).values())
    assert of_kind(objects, "PersistentVolumeClaim")["test-data"]["spec"]["accessModes"] == ["ReadWriteMany"]


def test_the_replicas_of_a_cached_brick_share_one_claim_and_one_node(project, tmp_path):
    objects, _ = export(tmp_path / "export", ticking(project, {"cache": True}))
    pod = pods_of(objects)["test-work"]["spec"]

    assert "test-cache" in of_kind(objects, "PersistentVolumeClaim")
    assert {"name": "cache", "persistentVolumeClaim": {"claimName": "test-cache"}} in pod["volumes"]
    assert "podAffinity" in pod["affinity"]


def test_the_solutions_settings_reach_its_pods_and_claims(project, tmp_path):
    spot = {"key": "spot", "operator": "Exists", "tolerationSeconds": 0, "effect": "NoExecute"}
    settings = {
        "pull_secrets": ["registry"],
        "service_account": "all",
        "labels": {"team": "data"},
        "storage_class": "fast",
        "storage_size": "2Gi",
        "user": "assigned",
        "patience": "1h",
        "connector": {"resources": {"cpus": 2, "memory": "1Gi"}, "node_selector": {"pool": "steady"}},
    }
    own = {"tolerations": [spot], "service_account": "own", "pull_secrets": ["other"], "runtime_class": "nvidia"}
    objects, _ = export(tmp_path / "export", ticking(project, {"kubernetes": own}, kubernetes=settings))
    work, connector = (pods_of(objects)[name] for name in ("test-work", "test-connector"))

    assert work["spec"]["imagePullSecrets"] == [{"name": "registry"}, {"name": "other"}]
    assert (work["spec"]["serviceAccountName"], connector["spec"]["serviceAccountName"]) == ("own", "all")
    assert (work["spec"]["tolerations"][0], work["spec"]["runtimeClassName"]) == (spot, "nvidia")
    assert (work["metadata"]["labels"]["team"], env_of(work)["COMPOSER_PATIENCE"]) == ("data", "3600.0")
    assert connector["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "2000m", "memory": str(1 << 30)}
    assert connector["spec"]["nodeSelector"] == {"pool": "steady"} and "nodeSelector" not in work["spec"]
    assert connector["spec"]["securityContext"].keys() == {"seccompProfile", "runAsNonRoot"}
    claim = of_kind(objects, "PersistentVolumeClaim")["test-state"]["spec"]
    assert (claim["storageClassName"], claim["resources"]["requests"]["storage"]) == ("fast", "2Gi")
    for each in objects:
        kubernetes_validate.validate(each, "1.30", strict=True)


def test_a_setting_that_kubernetes_would_refuse_is_refused_with_its_line(project):
    with pytest.raises(InvalidSolution, match=r"solution.json:\d+: kubernetes.node_selector.pool: Expected a label's"):
        ticking(project, kubernetes={"node_selector": {"pool": "a b"}})
    with pytest.raises(UsageError, match="and a ConfigMap holds 1,000,000"):
        export(project.root / "export", ticking(project, {"options": {"text": "x" * 1_000_000}}))


@pytest.mark.parametrize(
    ("edit", "restarted"),
    [
        ({"code": "def process(row, **options): return {**row}"}, "test-work"),
        ({"work": {"options": {"a": 1}, "env": {"A": "1"}, "resources": {"cpus": 1}}}, "test-work"),
        ({"keep": {"sink": "jsonl", "path": "s3://bucket/out", "file_age": "1m"}}, "test-keep"),
    ],
)
def test_an_edit_restarts_only_what_it_changed(project, tmp_path, edit, restarted):
    def pods(made):
        images = IMAGES | {node.name: f"image:{node.code_digest}" for node in made.blueprint.nodes}
        return pods_of(export(tmp_path / "export", made, images)[0])

    before, after = pods(ticking(project)), pods(ticking(project, **edit))

    assert [name for name in after if after[name] != before[name]] == [restarted]


def test_an_overlays_prefix_reaches_addresses_selectors_and_gates(project, require):
    require(shutil.which("kubectl"), "kubectl", x86_only=True)
    export(project.root / "solution", ticking(project, {"cache": True}, name="live"))
    export(project.root / "book", check_book(books.write_handover(project)))
    project.write("kustomization.yaml", {"resources": ["solution", "book"], "namePrefix": "prod-", "namespace": "a"})

    objects = list(yaml.safe_load_all(run("kubectl", "kustomize", project.root).stdout))

    pods = pods_of(objects)
    assert env_of(pods["prod-live-work"])["COMPOSER_CONNECTOR"] == "prod-live-connector:8061"
    text = json.dumps(objects)
    assert text.count('"composer/instance"') == text.count('"composer/instance": "prod-')
    [gate] = [it for it in pods["prod-test-convert"]["spec"]["initContainers"] if it["name"] == "gate"]
    assert gate["args"] == ["prod-test-fetch"]
    assert of_kind(objects, "Role")["prod-test"]["rules"][0]["resourceNames"] == [
        "prod-test-convert",
        "prod-test-fetch",
    ]
    assert of_kind(objects, "RoleBinding")["prod-test"]["subjects"][0]["name"] == "prod-test"
