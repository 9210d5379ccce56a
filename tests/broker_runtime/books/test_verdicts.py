import pytest

from broker_runtime.api.plugin import NO_ANSWER_YET, Outage
from broker_runtime.books.programme import Application, Criteria
from broker_runtime.books.verdicts import Outcome, Watch
from broker_runtime.engine.connector.records import MemberStatus, Status, Verdict
from broker_runtime.engine.connector.store import Store
from broker_runtime.engine.wire.control import Beat, Counts


@pytest.fixture
def show(tmp_path):
    def show(launch="now", sent=0, aside=0, at=0.0, outcome=None, endless=True, outage=None):
        counts = {"source": Counts(0, sent), "brick": Counts(sent, sent)}
        members = {name: MemberStatus(name, True, True, Beat(it), 0, []) for name, it in counts.items()}
        members["source"].beat.outage = outage
        phase, verdict = ("closed", Verdict(outcome, "why")) if outcome else ("running", None)
        Store(tmp_path).show(Status("s", launch, endless, phase, at, 1, 0, None, 0, members, {"brick": aside}, verdict))

    return show


@pytest.fixture
def watch(tmp_path):
    return lambda **keys: Watch(Application(name="a", dead_letters="dead-letters", **keys), tmp_path, fresh=False)


def test_an_earlier_verdict_never_counts(show, watch):
    show("earlier", outcome="finished")

    assert watch().outcome(None) is None


@pytest.mark.parametrize(("allowed", "state"), [(False, "failed"), (True, "succeeded")])
def test_dead_letters_are_no_success_unless_allowed(show, watch, allowed, state):
    watching = watch(allow_dead_letters=allowed)
    show(sent=5, aside=1, outcome="finished", endless=False)

    assert watching.outcome(None).state == state
    assert "set aside 1 packet in dead-letters/" in watching.outcome(None).detail


def test_acks_count_from_this_start_and_only_at_the_sources(show, watch):
    show("earlier", sent=100, outcome="stopped")
    watching = watch(success=Criteria(acks=10))

    show(sent=109)
    assert watching.reason_to_end() is None
    show(sent=110)
    assert (reason := watching.reason_to_end()) == Outcome("succeeded", "10 acks")
    show(sent=110, outcome="failed")
    assert watching.outcome(reason) == Outcome("failed", "why")


def test_any_one_criterion_is_enough_and_failure_goes_first(show, watch):
    watching = watch(success=Criteria(inactive=5), failure=Criteria(fails=1, inactive=5))

    for sent, at in ((1, 0), (2, 4), (2, 9)):
        show(sent=sent, at=at)
        assert watching.reason_to_end() is None
    show(sent=2, at=10)
    assert watching.reason_to_end() == Outcome("failed", "met its failure condition: inactive for more than 5 s")


def test_a_source_that_waits_for_its_server_is_not_inactive(show, watch):
    watching = watch(success=Criteria(inactive=5))

    for at, outage in ((0, None), (6, NO_ANSWER_YET), (20, Outage("refused")), (24, None), (26, NO_ANSWER_YET)):
        show(at=at, outage=outage)
        assert watching.reason_to_end() is None
    show(at=27)
    assert watching.reason_to_end() == Outcome("succeeded", "inactive for more than 5 s")
    show(at=99, outage=Outage("refused", overdue=True))
    assert watching.reason_to_end() == Outcome("failed", 'source: refused. Check the server, or set "retry_for".')


@pytest.mark.parametrize(("sent", "state"), [(9, "failed"), (20, "succeeded")])
def test_a_finite_run_is_judged_at_its_end(show, watch, sent, state):
    watching = watch(success=Criteria(acks=10))

    show(sent=sent, endless=False)
    assert watching.reason_to_end() is None
    show(sent=sent, endless=False, outcome="finished")
    assert watching.outcome(None).state == state
