import json
import os

import pytest

from tests.composer.build.images.support import HOST_BASE, run
from tests.conftest import AT_THE_END
from tests.containers.weather import GRADE, result, write_weather
from tests.support import free_port, wait_until

# It holds the run in the middle until the test has killed a task.
GATED = GRADE.replace("limit: float = 25", "limit: float = 25, gate: str = ''").replace(
    "        return (day",
    """        import os, time
        while day.date == "d250" and not os.listdir(gate):
            print("at the gate", flush=True)
            time.sleep(0.5)
        return (day""",
)


@pytest.fixture
def swarm(engine, pytestconfig):
    """Leaving a swarm erases the DNS names of all the engine's containers, so that waits for the last test."""
    if engine.info()["Swarm"]["LocalNodeState"] != "inactive":
        pytest.skip("this engine is in a swarm of its owner's")
    images = [container.attrs["Image"] for container in engine.containers.list(sparse=True)]
    if not os.environ.get("CI") and not all(image.startswith(("localhost/", "127.0.0.1:")) for image in images):
        pytest.skip("this engine runs its owner's containers")
    before = {volume.name for volume in engine.volumes.list()}
    bridge = [] if engine.networks.list(names=["docker_gwbridge"]) else ["docker network rm docker_gwbridge"]
    engine.swarm.init(advertise_addr="127.0.0.1", listen_addr=f"127.0.0.1:{free_port()}")
    pytestconfig.cache.set(AT_THE_END, ["docker swarm leave --force", *bridge])
    yield
    stack = {"label": "com.docker.stack.namespace=weather"}
    images = {service.attrs["Spec"]["TaskTemplate"]["ContainerSpec"]["Image"] for service in engine.services.list()}
    run("docker", "stack", "rm", "weather", check=False)
    wait_until(lambda: not engine.containers.list(True, filters=stack, sparse=True), "the stack's containers to go")
    run("docker", "rmi", *images, check=False)
    for volume in engine.volumes.list(filters=stack):
        if volume.name not in before:
            volume.remove()


def test_a_group_with_replicas_survives_a_killed_task(project, containers, registry, swarm):
    (project.root / "gate").mkdir()
    expected = write_weather(project, grade=GATED, together=["grade", "count"], replicas=2, files={"gate": "gate"})
    said = project.compose("export", "swarm", "solution.json", *HOST_BASE, "--registry", registry.host).stdout

    def status():
        done = project.compose("status", "solution.json", "--on", "swarm", "--json")
        return json.loads(done.stdout)

    def at_the_gate():
        return [name for name, it in containers.all().items() if name.startswith("grade") and b"gate" in it.logs()]

    run("sh", "-c", said.splitlines()[-1])
    [member] = wait_until(at_the_gate, "the run to get half way")
    assert status()["verdict"] is None
    killed = containers[member]
    containers.crash(member)
    killed.wait()
    project.write("gate/open", "")
    wait_until(lambda: containers["connector"].status == "exited", "the run to end")

    assert result(project) == expected
    assert (status()["state"], containers[member].id != killed.id) == ("finished", True)
    assert set(containers.wait().values()) == {0}
