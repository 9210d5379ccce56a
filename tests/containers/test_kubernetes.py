"""`compose up --on kubernetes` and the operating commands, on three real nodes. `.ci/run` installs the programs.

With COMPOSER_TEST_KILLS, nodes are also lost, and the slower cases run. That takes some 15 minutes.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import pytest

from tests.composer.build.images.support import HOST_BASE, run
from tests.composer.workflows.books import support as books
from tests.containers.cluster import CNI, PROGRAMS, Cluster
from tests.containers.on_cluster import Deployed, KeyedRun, ObjectStore
from tests.containers.weather import result, write_weather
from tests.support import wait_until

LONG = bool(os.environ.get("COMPOSER_TEST_KILLS"))
pytestmark = pytest.mark.timeout(900)
NAMESPACES = (f"test-{number}" for number in count())
SCORE = """
    from pathlib import Path

    def process(row, model):
        return {"score": int(Path(model).read_text()) // int(row["n"])}
"""
BROKEN = """
    from broker_runtime import BrickBase

    class Brick(BrickBase):
        def setup(self):
            raise OSError("no weights")

        def process(self, request):
            return {"version": -1}
"""
# Until its input ends, 64 callers each ask again and again. It prints the count of each answer.
CALLERS = """
import collections, http.client, json, sys, threading, time
host, token = sys.argv[1:]
answers, over = [], threading.Event()

def call():
    connection = http.client.HTTPConnection(host, 8080, timeout=60)
    while not over.wait(0.1):
        try:
            connection.request("POST", "/", b'{"n": 1}', {"Authorization": f"Bearer {token}"})
            answer = connection.getresponse()
            answers.append(f"{answer.status} {answer.read().decode().strip()}")
        except (OSError, http.client.HTTPException) as error:
            answers.append(repr(error))
            connection.close()

threads = [threading.Thread(target=call) for _ in range(64)]
[it.start() for it in threads]
for _ in sys.stdin:
    print(json.dumps(collections.Counter(answers[:])), flush=True)
over.set()
[it.join() for it in threads]
print(json.dumps(collections.Counter(answers)))
"""


@pytest.fixture(scope="module")
def cluster(require):
    found = all(map(shutil.which, PROGRAMS.split())) and CNI.is_dir() and os.getuid() == 0
    require(found, f"root and {PROGRAMS}", x86_only=True)
    with tempfile.TemporaryDirectory(prefix="cluster-") as folder, Cluster(Path(folder)).running() as running:
        yield running


@pytest.fixture(scope="module")
def store(cluster):
    started = ObjectStore(cluster)
    started.wait()
    return started


@pytest.fixture
def deployed(project, cluster):
    cluster.kubectl("create", "namespace", namespace := next(NAMESPACES))
    cluster.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
    yield (made := Deployed(project, cluster, namespace))
    print(made.kubectl("get", "pods,jobs,persistentvolumeclaims", "-o", "wide"))
    print(made.kubectl("get", "events", "--field-selector=type=Warning"))
    for log in cluster.folder.glob(f"node*/logs/{namespace}_*/*/*.log"):
        print(log.relative_to(cluster.folder), log.read_text(), sep="\n")
    made.kubectl("delete", "deployments,jobs,cronjobs", "--all", "--wait=false")


@pytest.fixture
def gpu_node(cluster):
    """It advertises one, as a device plugin would have it."""
    capacity = json.dumps({"status": {"capacity": {"nvidia.com/gpu": "1"}, "allocatable": {"nvidia.com/gpu": "1"}}})
    cluster.kubectl("patch", "node", "node3", "--subresource=status", "--type=merge", "-p", capacity)
    cluster.kubectl("taint", "node", "node3", "nvidia.com/gpu=present:NoSchedule")
    yield "node3"
    cluster.kubectl("taint", "node", "node3", "nvidia.com/gpu-")


def write_scoring(deployed, **keys):
    project = deployed.project
    project.write("rows.csv", "n\n1\n0\n4\n")
    project.write("model.txt", "100")
    project.write("score.py", SCORE)
    components = {
        "rows": {"broker": "csv", "path": "rows.csv"},
        "score": {"brick": "score.py", "files": {"model": "model.txt"}, **keys},
        "keep": {"sink": "jsonl", "path": "out/scores.jsonl"},
    }
    project.solution(components, ["rows -> score -> keep"], name="scoring", kubernetes=deployed.settings)


def scores(deployed):
    return [it["score"] for it in type(deployed.project)(deployed.volume("scoring-data")).jsonl("out/scores.jsonl")]


def test_a_finite_solution_runs_by_one_command_with_its_model_on_the_gpu_node(deployed, gpu_node):
    write_scoring(deployed, resources={"gpus": 1})

    said = deployed.up(expect=3).stderr

    assert "scoring finished." in said and "see `compose letters solution.json score --on kubernetes`" in said
    assert scores(deployed) == [100, 25]
    assert list(deployed.pods("score").values()) == [gpu_node]
    assert gpu_node not in deployed.pods("connector").values()
    assert "ZeroDivisionError" in deployed.compose("letters").stdout


@pytest.mark.long
def test_a_finite_solution_is_operated_and_run_again(deployed):
    write_scoring(deployed, replicas=2, on_error={"limit": 0})
    assert "more than its limit of 0" in deployed.up(expect=1).stderr
    assert "Failed" in deployed.kubectl("get", "job", "scoring-connector")
    assert deployed.status()["state"] == "failed"

    write_scoring(deployed, replicas=2)
    deployed.project.write("model.txt", "200")
    assert "Copying 1 file" in deployed.up(expect=3).stderr
    assert sorted(scores(deployed)) == [50, 200]
    assert "The run finished." in deployed.compose("logs").stdout
    history = deployed.compose("history").stdout
    assert "failed" in history and "finished" in history

    deployed.compose("replay", expect=None)
    assert deployed.status()["components"]["score"]["received"] == 1
    assert sorted(scores(deployed)) == [50, 200]
    assert "not running" in deployed.compose("stop").stderr


@pytest.mark.long
def test_an_export_runs_from_a_clone_under_a_prefix_and_a_namespace_with_any_uid(deployed, tmp_path_factory):
    project, expected = deployed.project, write_weather(deployed.project, replicas=2)
    project.compose("export", "kubernetes", "solution.json", *HOST_BASE, "--registry", deployed.settings["registry"])
    assert not list(project.root.rglob("*.pem"))
    run("git", "init", "-q", project.root)
    run("git", "add", ".", cwd=project.root)
    run("git", "checkout-index", "--all", f"--prefix={(clone := tmp_path_factory.mktemp('clone'))}/", cwd=project.root)
    uid = {"runAsUser": 1000730000, "runAsGroup": 0, "fsGroup": 1000730000}
    patch = [
        {"op": "add", "path": f"/spec/template/spec/securityContext/{key}", "value": it} for key, it in uid.items()
    ]
    overlay = {"resources": ["build/kubernetes"], "namePrefix": "prod-", "namespace": deployed.namespace}
    overlay["patches"] = [{"target": {"kind": "Job"}, "patch": json.dumps(patch)}]
    (clone / "kustomization.yaml").write_text(json.dumps(overlay))
    deployed.kubectl("apply", "--server-side", "-k", clone, "--warnings-as-errors")
    wait_until(lambda: deployed.get("persistentvolumeclaim", "prod-weather-data")["spec"].get("volumeName"))
    shutil.copytree(project.root / "data", deployed.volume("prod-weather-data") / "data")

    deployed.compose("keys", f"--namespace={deployed.namespace}")

    deployed.kubectl("wait", "jobs", "--all", "--for=condition=Complete", "--timeout=200s")
    assert result(type(project)(deployed.volume("prod-weather-data"))) == expected
    assert "finished" in deployed.compose("status", f"--namespace={deployed.namespace}").stdout


def test_a_book_runs_in_order_by_one_command(deployed):
    project, deployed.file = deployed.project, books.BOOK
    project.write("make.py", "print('made'); open('handover/n.csv', 'w').write('n\\n7\\n')")
    read, out = {"broker": "csv", "path": "handover/n.csv"}, {"sink": "jsonl", "path": "out/n.jsonl"}
    books.chain(project, "convert.json", read=read, out=out)
    make = {"name": "make", "command": "python3", "args": ["make.py"]}
    convert = {"name": "convert", "solution": "convert.json", "after_success": ["make"]}
    books.write(
        project, make, convert, resources=[{"type": "shared_folder", "name": "handover"}], kubernetes=deployed.settings
    )

    assert "test succeeded." in deployed.up().stderr

    assert json.loads((deployed.volume("test-data") / "out/n.jsonl").read_text()) == {"n": 7}
    assert deployed.status()["state"] == "succeeded"
    assert "made" in deployed.compose("logs").stdout
    if LONG:
        before = deployed.pods()
        deployed.up("--resume")
        assert deployed.pods() == before
        project.write("make.py", "import time; time.sleep(1000)")
        deployed.up("--detach")
        deployed.compose("stop")
        assert deployed.status()["state"] == "stopped" and not deployed.pods()


def test_a_served_model_is_rolled_out_under_its_callers(deployed):
    def deploy(version):
        deployed.project.write("model.py", f"def process(request):\n    return {{'version': {version}}}\n")
        return deployed.up()

    def answers():
        print(file=callers.stdin, flush=True)
        return json.loads(callers.stdout.readline())

    components = {"api": {"broker": "endpoint", "port": 8080}, "model": {"brick": "model.py", "replicas": 1 + LONG}}
    components["answer"] = {"sink": "reply"}
    deployed.project.solution(components, ["api -> model -> answer"], name="served", kubernetes=deployed.settings)
    assert "api answers at served-api:8080" in deploy(0).stderr
    address, token = (
        deployed.get("service", "served-api")["spec"]["clusterIP"],
        deployed.compose("token").stdout.strip(),
    )
    others = deployed.pods().keys() - deployed.pods("model")
    callers = deployed.cluster.nodes["node1"].converse(sys.executable, "-c", CALLERS, address, token)

    versions = range(6 if LONG else 2)
    for version in versions:
        if version:
            deploy(version)
        wait_until(lambda version=version: f'200 {{"version":{version}}}' in answers(), "the new version")

    if LONG:
        deployed.project.write("model.py", BROKEN)
        assert "no weights" in deployed.up(expect=1).stderr

    print(counts := json.loads(callers.communicate()[0]))
    assert counts.keys() == {f'200 {{"version":{version}}}' for version in versions}
    assert deployed.pods().keys() - deployed.pods("model") == others
    if LONG:
        deploy(5)
        assert deployed.status()["state"] == "running"
        deployed.compose("scale", "model=3")
        assert sum(it["component"] == "model" for it in deployed.status()["members"].values()) == 3
        deployed.compose("stop")
        assert "stopped" in deployed.compose("history").stdout and not deployed.pods()


def replicas_at_work(deployed):
    members = deployed.status()["members"].values()
    return sum(it["component"] == "count" and it["ready"] for it in members)


def scale_edit_and_drain(deployed, keyed):
    deployed.kubectl("scale", "deployment", "keyed-count", "--replicas=4")
    wait_until(lambda: replicas_at_work(deployed) == 4, "four replicas")
    keyed.moves("a scale from 2 to 4")

    others = deployed.pods().keys() - deployed.pods("count")
    keyed.write_count(2)
    deployed.up()
    keyed.moves("a new version", version=2)
    assert deployed.pods().keys() - deployed.pods("count") == others

    [node] = deployed.pods("connector").values()
    since = time.monotonic()
    deployed.kubectl("drain", node, "--delete-emptydir-data", "--force", "--timeout=200s")
    assert node not in deployed.pods().values()
    keyed.moves("a drain", since)
    deployed.kubectl("uncordon", node)


def test_an_endless_run_is_exact_through_a_scale_an_edit_and_a_drain(deployed, store):
    keyed = KeyedRun(deployed, store)
    deployed.up()
    keyed.moves("the start")
    assert not deployed.get("persistentvolumeclaims")

    scale_edit_and_drain(deployed, keyed)

    deployed.compose("stop")
    assert not deployed.pods()
    keyed.check()


@pytest.mark.long
def test_a_group_with_replicas_is_exact_through_lost_pods_an_edit_and_a_stop(deployed, store):
    keyed = KeyedRun(deployed, store, together=True)
    deployed.up()
    keyed.moves("the start")
    pods = deployed.pods("count")
    assert len(pods) == 2 and not deployed.pods("keep")

    for pod in pods:  # one of them holds the sink too
        generation = deployed.status()["generation"]
        deployed.kubectl("delete", "pod", pod)
        wait_until(lambda before=generation: deployed.status()["generation"] > before, "a new generation")
        keyed.moves(f"the loss of {pod}")

    keyed.write_count(2)
    deployed.up()
    keyed.moves("a new version", version=2)
    deployed.compose("stop")
    deployed.up()
    keyed.moves("a stop")
    deployed.compose("stop")
    keyed.check()


@pytest.mark.long
def test_an_endless_run_is_exact_through_lost_nodes_and_a_store_that_is_away(deployed, store):
    def moves_after_losing(node, lose):
        wait_until(lambda: replicas_at_work(deployed) == len(deployed.pods("count")), "all replicas")
        print(f"{node.name} is lost, of {deployed.pods()}")
        since = time.monotonic()
        lose()
        time.sleep(10)  # for what was under way to be published
        return keyed.moves(f"the loss of {node.name}", since), since

    def node_of(component):
        return deployed.cluster.nodes[next(iter(deployed.pods(component).values()))]

    keyed = KeyedRun(deployed, store)
    deployed.up()
    keyed.moves("the start")
    assert len(set(deployed.pods().values())) == 3

    moves_after_losing(node := node_of("keep"), node.halt)
    node.boot()
    deployed.kubectl("wait", "node", node.name, "--for=condition=Ready", "--timeout=90s")

    [old] = deployed.pods("connector")
    _, since = moves_after_losing(node := node_of("connector"), node.unplug)
    time.sleep(max(0, since + 120 - time.monotonic()))
    node.plug_in()
    deployed.kubectl("wait", "pod", old, "--for=delete", "--timeout=150s")
    keyed.moves("the node's return")

    store.cut_off(True)
    time.sleep(60)
    store.cut_off(False)
    keyed.moves("the store's return")

    scale_edit_and_drain(deployed, keyed)
    deployed.compose("stop")
    keyed.check()


@pytest.mark.long
def test_an_endless_run_follows_an_autoscaler_and_a_scale_down_and_goes_on_after_a_stop(deployed, store):
    keyed = KeyedRun(deployed, store)
    deployed.up()
    deployed.kubectl("create", "configmap", "theirs")
    deployed.kubectl("label", "configmap", "theirs", "app.kubernetes.io/part-of=keyed")
    deployed.kubectl("autoscale", "deployment", "keyed-count", "--min=4", "--max=5")
    wait_until(lambda: replicas_at_work(deployed) == 4, "four replicas")
    before = deployed.pods()
    deployed.up()
    assert deployed.pods() == before and deployed.get("configmap", "theirs")

    deployed.kubectl("delete", "horizontalpodautoscalers", "--all")
    generation = deployed.status()["generation"]
    deployed.compose("scale", "count=3")
    assert deployed.status()["generation"] == generation
    first = deployed.status()["members"]["count.0"]["address"].partition(":")[0]
    [pod] = (it["metadata"]["name"] for it in deployed.get("pods") if it["status"].get("podIP") == first)
    deployed.kubectl("annotate", "pod", pod, "controller.kubernetes.io/pod-deletion-cost=-9")
    deployed.kubectl("scale", "deployment", "keyed-count", "--replicas=2")
    wait_until(lambda: deployed.status()["generation"] > generation, "the first replica to go")
    keyed.moves("a scale-down that took the first replica")
    assert replicas_at_work(deployed) == 2
    assert "cannot change while it runs" in deployed.compose("scale", "keep=2", expect=2).stderr
    deployed.compose("stop")
    deployed.up()
    keyed.moves("a stop")
    deployed.compose("stop")
    keyed.check()


@pytest.mark.long
def test_a_channel_runs_until_it_is_stopped(deployed):
    deployed.file = books.CHANNEL
    books.write_ticks(deployed.project)
    nightly = {"name": "nightly", "command": "python3", "args": ["-V"], "schedule": "0 2 * * *"}
    stream = {"name": "stream", "solution": "ticks.json"}
    books.write(deployed.project, stream, nightly, file=books.CHANNEL, kubernetes=deployed.settings)

    for _ in range(2):
        deployed.up()
        states = {name: it["state"] for name, it in deployed.status()["applications"].items()}
        assert states == {"stream": "running", "nightly": "scheduled"}
        deployed.compose("stop")
        assert deployed.status()["state"] == "stopped" and not deployed.pods()


@pytest.mark.long
def test_an_endless_run_that_fails_shows_it_and_can_be_begun_anew(deployed):
    project = deployed.project
    project.write("tick.py", "n = 0\ndef process():\n    global n\n    n += 1\n    return {'n': n}\n")
    project.write("check.py", "def process(packet, most):\n    assert packet['n'] <= int(most)\n    return packet\n")
    components = {
        "tick": {"brick": "tick.py", "poll": "100ms"},
        "check": {"brick": "check.py", "options": {"most": "${MOST}"}, "on_error": {"limit": 0}},
        "keep": {"sink": "jsonl", "path": "out/all.jsonl"},
    }
    project.solution(components, ["tick -> check -> keep"], name="live", kubernetes=deployed.settings)
    assert "${MOST}, which is not set" in deployed.up(expect=2).stderr
    deployed.env["MOST"] = "50"
    deployed.up(expect=None)
    wait_until(lambda: any(it in deployed.kubectl("get", "pods") for it in ("Error", "CrashLoop")), "the failure")
    wait_until(lambda: deployed.status()["state"] == "failed", "the verdict")

    deployed.env["MOST"] = "1000000"
    deployed.up("--fresh")
    deployed.kubectl("delete", "pod", *deployed.pods("connector"))
    processes = (it for node in deployed.cluster.nodes.values() for shim in node.shims() for it in shim.children())
    [frozen] = (it for it in processes if "MOST" in it.environ() and "wrapper.py" in " ".join(it.cmdline()))
    frozen.suspend()
    frozen.wait(120)  # its liveness probe ends it
    rows = type(project)(deployed.volume("live-data"))
    wait_until(lambda: deployed.status()["state"] == "running" and deployed.status()["checkpoints"], "a checkpoint")
    deployed.compose("stop")

    numbers = [it["n"] for it in rows.jsonl("out/all.jsonl")]
    again = numbers[len(numbers) - numbers[::-1].index(1) - 1 :]
    assert again == list(range(1, len(again) + 1)) and numbers.count(1) <= 2
