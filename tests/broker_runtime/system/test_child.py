import signal
import threading

from broker_runtime.system.child import Child, process_group


def test_all_output_is_shown_before_the_end_is_told():
    out, errors = [], []
    child = Child(["sh", "-c", "seq 100000; printf unended >&2; exit 3"], stdout=out.extend, stderr=errors.extend)
    assert child.wait() == child.status == 3
    assert (out, errors) == ([b"%d" % number for number in range(1, 100001)], [b"unended"])


def test_a_grandchild_that_holds_the_pipe_does_not_delay_the_end():
    lines = []
    with process_group() as group:
        child = Child(["sh", "-c", "sleep 600 & echo bye"], group=group, stdout=lines.extend)
        assert child.ends_within(60) and lines == [b"bye"]


def test_one_that_ignores_the_wish_to_stop_is_killed_after_its_grace():
    deaf = threading.Event()
    child = Child(["sh", "-c", "trap '' TERM; echo deaf; exec sleep 600"], stdout=lambda _: deaf.set())
    assert deaf.wait(60)
    child.terminate()
    assert child.kill_after(0.1) == -signal.SIGKILL
