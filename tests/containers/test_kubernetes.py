"""The export on a real API server, scheduler and kubelet. `.ci/run` installs them."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.composer.build.images.support import HOST_BASE, NO_ENGINE
from tests.containers.cluster import CNI, PROGRAMS, Cluster
from tests.containers.weather import result, write_weather
from tests.support import wait_until

TICKS = "import time\ndef process(word):\n    while True:\n        yield {'word': word}\n        time.sleep(0.2)\n"
NUMBER = "seen = [0]\ndef process(packet):\n    seen[0] += 1\n    return packet | {'n': seen[0]}\n"


@pytest.fixture(scope="module")
def cluster(require):
    found = all(map(shutil.which, PROGRAMS.split())) and CNI.is_dir() and os.getuid() == 0
    require(found, f"root and {PROGRAMS}", x86_only=True)
    with tempfile.TemporaryDirectory(prefix="cluster-") as folder, Cluster(Path(folder)).running() as running:
        yield running


@pytest.fixture(autouse=True)
def logs_for_a_failure(cluster):
    yield
    print(cluster.kubectl("get", "pods,persistentvolumeclaims", "-o", "wide"))
    print(cluster.kubectl("get", "events", "--field-selector=type=Warning"))
    for log in [*cluster.folder.glob("logs/*/*/*.log"), *cluster.folder.glob("volumes/*-state/**/status.json")]:
        print(log.relative_to(cluster.folder), log.read_text(), sep="\n")


def deploy(project, cluster, name, data=None):
    """Returns the folder of the data volume."""
    project.compose("build", "solution.json", *HOST_BASE, "--archive", "images.tar")
    project.compose("export", "kubernetes", "solution.json", *HOST_BASE, env=NO_ENGINE)
    cluster.load(project.root / "images.tar")
    volume, *_ = (cluster.volume(f"{name}-{claim}") for claim in ("data", "state", "dead-letters"))
    if data:
        shutil.copytree(project.root / data, volume / data)
    export = project.root / "build" / "kubernetes"
    cluster.kubectl("apply", "-f", export / "volumes.yaml")
    cluster.kubectl("wait", "persistentvolumeclaims", "--all", "--for=jsonpath={.status.phase}=Bound", "--timeout=90s")
    # The cluster has no DNS server, so the pods are told their Services' addresses.
    cluster.kubectl("apply", "-f", export / "network.yaml")
    services = json.loads(cluster.kubectl("get", "services", "-o", "json"))["items"]
    aliases = [{"ip": it["spec"]["clusterIP"], "hostnames": [it["metadata"]["name"]]} for it in services]
    patch = json.dumps([{"op": "add", "path": "/spec/template/spec/hostAliases", "value": aliases}])
    overlay = {
        "resources": ["../build/kubernetes"],
        "patches": [{"target": {"kind": "Job|Deployment"}, "patch": patch}],
    }
    cluster.kubectl("apply", "-k", project.write("overlay/kustomization.yaml", overlay).parent, "--warnings-as-errors")
    cluster.kubectl("apply", "-f", export / "shell.yaml")
    return volume


def state(project, cluster):
    done = project.compose("status", "solution.json", "--on", "kubernetes", "--json", env=cluster.env)
    return json.loads(done.stdout)["state"]


def test_a_finite_solution_completes_as_jobs(project, cluster):
    expected = write_weather(project, replicas=2)
    volume = deploy(project, cluster, "weather", data="data")

    cluster.kubectl("wait", "jobs", "--all", "--for=condition=Complete", "--timeout=200s")

    assert result(type(project)(volume)) == expected
    assert state(project, cluster) == "finished"
    read = "print(open('/data/out/counts.jsonl').read())"
    assert '"fog"' in cluster.kubectl("exec", "weather--shell", "--", "python3", "-c", read)


def test_an_endless_solution_keeps_its_state_when_pods_are_deleted(project, cluster):
    project.write("ticks.py", TICKS)
    project.write("number.py", NUMBER)
    components = {
        "ticks": {"brick": "ticks.py", "live": True, "options": {"word": "${WORD}"}},
        "number": {"brick": "number.py"},
        "keep": {"sink": "jsonl", "path": "out/all.jsonl"},
    }
    project.solution(components, ["ticks -> number -> keep"], name="live")
    cluster.kubectl("create", "secret", "generic", "live-variables", "--from-literal=WORD=hush")
    output = deploy(project, cluster, "live") / "out" / "all.jsonl"

    def rows():
        return [json.loads(line) for line in output.read_text().split("\n")[:-1]] if output.exists() else []

    wait_until(rows, "the first output", 200)
    for component in ("number", "connector"):
        cluster.kubectl(
            "delete", "pods", "-l", f"app.kubernetes.io/part-of=live,app.kubernetes.io/component={component}"
        )
        before = len(rows())
        wait_until(lambda before=before: len(rows()) > before, "more output", 120)

    if os.environ.get("COMPOSER_TEST_KILLS"):  # it takes a minute
        processes = [process for shim in cluster.shims() for process in shim.children()]
        [number] = [it for it in processes if "number" in it.environ().get("COMPOSER_ADDRESS", "")]
        number.suspend()
        number.wait(120)
        before = len(rows())
        wait_until(lambda: len(rows()) > before, "more output", 120)

    seen = rows()
    assert seen == [{"word": "hush", "n": n} for n in range(1, len(seen) + 1)]
    assert state(project, cluster) == "running"
