"""Keyed state in containers, whose images get the store, and whose members fetch their keys over TLS."""

from tests.broker_runtime.engine.keyed.test_runs import check_counts, wait_for_more, write_flow


def test_keys_outlast_a_crash_and_move_to_more_replicas(project, containers):
    for replicas, victim in ((1, "count"), (2, "count.1")):
        write_flow(project, replicas, memory="64Ki")
        containers.build()
        containers.docker_compose("up", "--detach", "--remove-orphans")
        wait_for_more(project, 1500)
        containers.crash(victim)
        wait_for_more(project, 3000)
        containers.docker_compose("stop")
    check_counts(project)
