import pytest

from broker_runtime.api.plugin import Context
from broker_runtime.engine.connector.history import Entry, note_in_history, read_history
from broker_runtime.engine.connector.records import Run, Status, Verdict
from broker_runtime.engine.connector.state import note_place, open_state
from broker_runtime.engine.connector.store import Store
from broker_runtime.engine.placement import Placement
from broker_runtime.errors import RunError
from composer.check.planning import plan
from composer.deploy.description import describe
from composer.deploy.docker.past_logs import Printer, merged
from composer.deploy.local import log
from composer.errors import InvalidSolution
from composer.selection import PROFILE


def planned(project, output="s3://lake/out.jsonl", brick=None, **keys):
    project.write("bricks.py", "def one():\n    yield 1\n\ndef same(n):\n    return n\n")
    components = {
        "one": {"brick": "bricks.py:one"},
        "same": {"brick": "bricks.py:same", **(brick or {})},
        "out": {"sink": "jsonl", "path": output},
    }
    return plan(project.solution(components, ["one -> same -> out"], **keys))


def test_with_state_and_output_in_s3_nothing_needs_a_volume(project, monkeypatch):
    monkeypatch.setenv(PROFILE, "dev")
    made = planned(project, state="s3://${BUCKET}/state/", storage={"key": "k", "secret": "${S}"}, profiles={"dev": {}})
    images = dict.fromkeys(["connector", "one", "same", "out"], "image")
    connector, *members = describe(made, images, "swarm").services
    assert not any(service.holds_data for service in (connector, *members))
    assert connector.variables == {"BUCKET": True, "S": True} and not any(it.variables for it in members)
    assert made.blueprint.state == "s3://${BUCKET}/state-dev"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"state": "s3://lake"}, "Name a bucket and a prefix"),
        ({"state": "gs://lake/state"}, "or it starts with s3://"),
        ({"state": "."}, "holds the solution itself"),
        ({"state": "out", "output": "out/a.jsonl"}, "overlaps a path of out"),
        ({"state": "s3://lake/a", "output": "s3://lake/a/b.jsonl"}, "overlaps a path of out"),
        ({"state": "s3://lake/a", "storage": {"secret": "hush"}}, "A secret written here"),
        ({"state": "s3://lake/a", "brick": {"cache": True}}, "cannot lie in an object store"),
        ({"storage": {"key": "k"}}, 'Give "state" an s3:// URL'),
    ],
)
def test_a_state_that_cannot_work_is_refused(project, keys, message):
    with pytest.raises(InvalidSolution, match=message):
        planned(project, **keys)


def test_an_endless_run_does_not_begin_anew_unasked_when_its_state_is_put_elsewhere(project):
    local = Store(project.root / "local")
    local.save(Run("stored"))
    placement = Placement(root=str(project.root), dead_letters=str(project.root / "letters"))
    elsewhere = open_state(planned(project, state="kept").blueprint, placement, Context("connector"))
    with pytest.raises(RunError, match=r'lies in the folder \.composer, and "state" now puts it in kept'):
        note_place(elsewhere, local, matters=True)
    note_place(elsewhere, local, matters=False)
    note_place(elsewhere, local, matters=True)


def test_history_has_one_entry_for_each_start(tmp_path):
    store = Store(tmp_path)

    def note(launch, run_id, started, verdict=None):
        status = Status("test", launch, True, "running", 0, 1, 0, None, 0, {}, {}, verdict)
        note_in_history(store, Entry(run_id=run_id, launch=launch, started=started), status)

    note("a", "run", 1)
    note("b", "run", 2)
    note("b", "run", 3)  # its connector has crashed
    note("b", "run", 3, Verdict("failed", "why", at=4))
    note("b", "run", 5, Verdict("failed", "why", at=4))  # and again, on its way out
    for at in (6, 7):
        note("", "", at, Verdict("refused", "no", at=at))
    found = [(it.started, it.outcome) for it in read_history(store).entries]
    assert found == [(1, ""), (2, "failed"), (7, "refused")]


def test_a_local_log_is_bounded_and_is_followed_past_that_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "LARGEST", 40)
    (kept := log.RunLog(tmp_path)).begin()
    for number in range(30):
        kept.add("ab"[number % 2], [b"%d" % number])
    left = [int(text) for _, text in kept.lines(False, None)]
    assert left == [*range(left[0], 30)] and 10 < left[0] < 25
    followed = kept.lines(True, 1)
    assert [next(followed), next(followed)] == [("a", b"28"), ("b", b"29")]
    kept.add("a", [b"x" * 50])
    kept.add("b", [b"after"])
    assert [next(followed), next(followed)] == [("a", b"x" * 50), ("b", b"after")]
    followed.close()


def test_containers_logs_are_merged_by_time_and_followed_through_a_restart():
    def stamped(*seconds):
        return [b"2027-01-01T00:00:0%d.000000000Z line %d\n" % (it, it) for it in seconds]

    lives = [stamped(1, 4), stamped(4, 5), stamped(5, 6)]
    printers = [
        Printer("1", "a", True, lambda **_: lives.pop(0) if lives else []),
        Printer("2", "b", False, lambda **_: [b"2027-01-01T00:00:02.000000000Z li", b"ne 2\n"]),
    ]
    lines = merged(lambda: printers, True, None)
    assert [b"%b %b" % (who.encode(), text[-1:]) for who, text in (next(lines) for _ in range(5))] == [
        *(b"a 1", b"b 2", b"a 4", b"a 5", b"a 6")
    ]
