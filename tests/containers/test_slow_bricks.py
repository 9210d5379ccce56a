from tests.broker_runtime.engine.recovery.test_slow_bricks import check_poison, flow


def test_a_packet_that_hangs_in_c_and_one_that_segfaults_are_set_aside(project, containers):
    options = {"hangs": [100], "crashes": [600]}
    flow(project, 1000, "poisoned", timeout="1s", in_flight=4, options=options)
    containers.compose_up(expect=3)
    check_poison(project, **options)
