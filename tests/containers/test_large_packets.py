from tests.broker_runtime.engine.recovery.test_large_packets import check_result, write_flow
from tests.support import wait_until


def test_containers_on_one_host_share_large_packets_within_a_memory_limit_and_through_a_crash(project, containers):
    write_flow(project, resources={"memory": "128M"})
    containers.build()
    containers.start()
    wait_until(lambda: b"unlucky" in containers["brighten.0"].logs() + containers["brighten.1"].logs())
    containers.crash("brighten.0")
    assert set(containers.wait().values()) == {0}
    check_result(project)
    mounts = {member: [it["Destination"] for it in each.attrs["Mounts"]] for member, each in containers.all().items()}
    assert [member for member in mounts if "/composer/sockets" not in mounts[member]] == ["connector"]
    assert not list((project.root / ".composer/solution.json/sockets").iterdir())
