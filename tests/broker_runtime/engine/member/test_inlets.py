"""Where an inlet goes on after a stop or a crash, whatever it was doing then."""

import random
import threading

import msgspec
import pytest

from broker_runtime import BrickBase
from broker_runtime.data.blueprint import OnError
from broker_runtime.engine.member import hosted_brick, hosted_inlet
from broker_runtime.errors import RunError
from broker_runtime.foreign.pyleus.storm import Spout
from broker_runtime.foreign.titanfe.brick import InletBrickBase
from composer.errors import UsageError
from composer.testing import run_brick
from tests.broker_runtime.engine.member.source_bench import SourceBench, stand_still
from tests.support import wait_until


@pytest.fixture
def impatient(monkeypatch):
    for name in ("THREAD_PATIENCE", "STOP_PATIENCE", "RETURN_PATIENCE", "POSITION_PATIENCE"):
        monkeypatch.setattr(hosted_inlet, name, 0.01)


class Pages(BrickBase):
    """Pages of three rows. It stands still before the last row of each."""

    OPTIONS = {"moves": "before", "pages": 99}
    cursor = 0

    def page(self):
        rows = range(self.cursor + 1, self.cursor + 4)
        if self.options["moves"] == "before":
            self.cursor = rows[-1]
        yield from rows[:2]
        stand_still()
        yield rows[2]
        self.cursor = rows[-1]


class Polled(Pages):
    def process(self):
        yield from self.page()


class Yielding(Pages):
    def process(self):
        while self.cursor < 3 * self.options["pages"]:
            yield from self.page()
            self.adapter.checkpoint()


class Emitting(Pages):
    def process(self):
        while not self.adapter.terminated:
            for row in self.page():
                if self.adapter.terminated:
                    return
                self.adapter.emit_new_packet(row)
            self.adapter.checkpoint()


class Unmended(Pages):
    def process(self):
        while True:
            yield from self.page()


KINDS = [(Polled, {"poll": 0.0}), (Yielding, {"checkpoints": True}), (Emitting, {"checkpoints": True})]
each_kind = pytest.mark.parametrize(("brick", "keys"), KINDS)


@each_kind
@pytest.mark.parametrize("moves", ["before", "after"])
def test_a_crash_in_the_middle_of_a_page_loses_and_repeats_nothing(brick, keys, moves):
    bench = SourceBench(brick, settings={"moves": moves}, **keys).go_on()
    bench.checkpoint()
    assert bench.published == [1, 2, 3]
    bench.go_on().start().go_on().checkpoint()
    assert bench.published == [1, 2, 3, 4, 5, 6]


@each_kind
def test_a_stop_waits_for_the_end_of_the_page(brick, keys):
    bench = SourceBench(brick, **keys)
    assert (bench.stop(going_on=True).left_out, bench.published) == (0, [1, 2, 3])
    bench.start().stop(going_on=True)
    assert bench.published == [1, 2, 3, 4, 5, 6]


@each_kind
def test_a_stop_that_cannot_wait_counts_what_it_leaves_out(brick, keys, impatient):
    bench = SourceBench(brick, **keys).go_on()
    assert (bench.stop().left_out, bench.published) == (2, [1, 2, 3])
    bench.start().go_on().checkpoint()
    assert bench.published == [1, 2, 3, 4, 5, 6]


def test_a_call_of_checkpoint_that_the_code_did_not_show_counts_from_then_on():
    bench = SourceBench(Yielding).go_on()
    bench.checkpoint()
    bench.start().checkpoint()
    assert bench.published == [1, 2, 3]
    bench.go_on().checkpoint()
    assert bench.published == [1, 2, 3, 4, 5, 6]


def test_equal_packets_are_all_published(impatient):
    class Door(BrickBase):
        readings = 0

        def process(self):
            self.readings += 1
            self.adapter.emit_new_packet("opened")
            self.adapter.checkpoint()
            stand_still()

    bench = SourceBench(Door, checkpoints=True)
    for _ in range(3):
        bench.stop()
        bench.start()
    assert bench.published == ["opened"] * 3


@pytest.mark.parametrize("stopping", [False, True])
def test_a_live_inlet_that_changes_state_and_names_no_position_is_refused_unpublished(stopping):
    bench = SourceBench(Unmended)
    with pytest.raises(RunError, match=r"changes state \(self.cursor\).*Call adapter.checkpoint\(\)"):
        bench.checkpoint(stopping)
    assert bench.published == []


def test_state_of_the_first_release_is_refused_at_the_start_and_goes_on_once_mended():
    bench = SourceBench(Yielding, checkpoints=True).go_on()
    bench.checkpoint()
    member = msgspec.msgpack.decode(bench.saved)
    inlet = msgspec.msgpack.decode(member["role"])
    then = {"state": inlet["state"], "modules": inlet["modules"], "last_sent": {"A": msgspec.msgpack.encode(4)}}
    bench.saved = msgspec.msgpack.encode(member | {"role": msgspec.msgpack.encode(then)})
    [failure] = bench.start(Unmended).failures
    assert ("self.cursor" in failure, bench.process.sent) == (True, [])
    bench.start(Polled, poll=0.0).go_on().checkpoint()
    assert bench.published == [1, 2, 3, 4, 5, 6]


def test_a_flag_that_stopping_sets_is_no_state():
    class Listener(BrickBase):
        listening = True

        def process(self):
            while self.listening:
                yield "heard"
                stand_still()

        def stop_processing(self):
            self.listening = False

    bench = SourceBench(Listener)
    bench.stop()
    bench.start().stop()
    assert bench.published == ["heard", "heard"]


def test_a_flag_that_stopping_sets_is_not_saved_at_the_last_position():
    class Listener(BrickBase):
        listening = True

        def process(self):
            while self.listening:
                stand_still()
                yield "heard"
                self.adapter.checkpoint()

        def stop_processing(self):
            self.listening = False

    bench = SourceBench(Listener, checkpoints=True)
    bench.stop(going_on=True)
    brick = bench.process.member.role.step.instance.object
    bench.start().go_on().checkpoint()
    assert (bench.published, brick.listening) == (["heard", "heard"], False)


def doorbell():
    stand_still()
    yield "ring"


def test_a_stop_waits_for_the_packet_that_an_inlet_with_no_position_is_taking_in(monkeypatch):
    monkeypatch.setattr(hosted_inlet, "RETURN_PATIENCE", 60)
    bench = SourceBench(doorbell)
    threading.Timer(0.2, bench.process.verdicts.put, ["go on"]).start()
    bench.stop()
    assert bench.published == ["ring"]


def test_a_packet_that_comes_after_the_last_checkpoint_fails_the_stop(monkeypatch, impatient):
    monkeypatch.setattr(hosted_brick, "wind_down", lambda: None)  # it would close the files of the tests
    bench = SourceBench(doorbell)
    member = bench.process.member
    bench.stop()
    bench.process.verdicts.put("go on")
    wait_until(lambda: member.outbox.blocked)
    member.outbox.shut()
    with pytest.raises(RunError, match="The stop gave up 1 packets, which it sent after the last checkpoint"):
        member.role.close()


def test_a_packet_that_comes_during_the_last_checkpoint_leaves_at_the_next_start(monkeypatch, impatient):
    bench = SourceBench(doorbell)
    receive, outbox = bench.process.receive, bench.process.member.outbox

    def ring_while_draining():
        bench.process.verdicts.put("go on")
        while not outbox.blocked:
            receive()

    monkeypatch.setattr(bench.process, "receive", ring_while_draining)
    bench.stop()
    bench.start().checkpoint()
    assert bench.published == ["ring"]


def test_a_finite_inlet_resumes_at_its_position_and_ends():
    bench = SourceBench(Yielding, live=False, checkpoints=True, settings={"pages": 3})
    bench.checkpoint()
    bench.go_on().checkpoint()
    assert bench.published == [1, 2, 3]
    assert bench.start().go_on().go_on().checkpoint().finished
    assert bench.published == list(range(1, 10))


def test_a_finite_inlet_with_no_position_takes_no_checkpoint():
    assert SourceBench(Unmended, live=False).checkpoint().declined


def test_more_than_can_be_held_leaves_early_if_finite_and_is_refused_if_live(monkeypatch, impatient):
    monkeypatch.setattr(hosted_inlet, "HELD_BYTES", 1)
    monkeypatch.setattr(hosted_inlet, "FULL_BYTES", 1)
    finite = SourceBench(Emitting, live=False, checkpoints=True)
    assert (finite.process.sent, finite.checkpoint().declined) == ([1, 2], True)
    assert "Call adapter.checkpoint() more often" in SourceBench(Emitting, checkpoints=True).failures[0]


def test_state_that_cannot_be_saved_is_named():
    class Stream(BrickBase):
        def process(self):
            self.rest = (n for n in range(9))
            self.adapter.checkpoint()
            stand_still()

    assert "self.rest" in SourceBench(Stream, checkpoints=True).checkpoint().unsaveable


def test_a_thread_of_the_inlet_may_name_the_position():
    class Subscriber(BrickBase):
        n = 0

        def process(self):
            client = threading.Thread(target=self.on_message)
            client.start()
            client.join()
            stand_still()

        def on_message(self):
            self.n += 1
            self.adapter.emit_new_packet(self.n)
            self.adapter.checkpoint()

    bench = SourceBench(Subscriber, checkpoints=True)
    bench.checkpoint()
    bench.start().checkpoint()
    assert bench.published == [1, 2]


def flaky(failing_calls):
    calls = iter(range(1, 99))

    class Flaky(BrickBase):
        TRANSIENT = ["calls"]

        def setup(self):
            self.seen, self.calls = [], calls

        def process(self):
            self.seen.append(len(self.seen))
            yield self.seen[-1]
            if next(self.calls) in failing_calls:
                raise OSError("away")

    return Flaky


def test_a_poll_that_raises_counts_for_nothing_and_retries_are_counted_in_a_row():
    assert run_brick(flaky({1, 3, 5}), polls=4, retries=1).packets == [0, 1, 2, 3]
    with pytest.raises(OSError, match="away"):
        run_brick(flaky({2, 3}), polls=4, retries=1)


def test_a_run_that_a_poll_has_failed_keeps_the_polls_before():
    bench = SourceBench(flaky({3, 4}), poll=0.0, on_error=OnError(retries=1, backoff=0))
    assert "OSError: away" in bench.failures[0]
    bench.stop()
    bench.start(flaky({2}), poll=0.0).stop()
    assert bench.published == [0, 1, 2]


def test_the_kit_takes_checkpoints_for_granted_and_polls_only_inlets():
    def count(adapter):
        yield 1
        adapter.checkpoint()
        yield 2

    assert run_brick(count).packets == [1, 2]
    with pytest.raises(UsageError, match="no packets"):
        run_brick(count, [1], polls=1)


class TitanPages(InletBrickBase):
    cursor = 0

    def process(self, input):
        while True:
            first, self.cursor = self.cursor, self.cursor + 2
            self.adapter.emit_new_packet({"row": first, "kept": self.adapter.state.get()})
            self.adapter.state.set("document")
            stand_still()
            self.adapter.emit_new_packet({"row": first + 1})
            if self.parameters:
                self.adapter.checkpoint()


def test_a_titan_inlet_starts_anew_with_its_document_and_is_told_so(impatient, caplog):
    bench = SourceBench(TitanPages)
    bench.stop()
    bench.start().checkpoint()
    assert bench.published == [{"row": 0, "kept": None}, {"row": 0, "kept": "document"}]
    assert "To go on from self.cursor, call adapter.checkpoint()" in caplog.text


def test_a_titan_inlet_may_name_its_position():
    bench = SourceBench(TitanPages, settings={"mended": True}).go_on()
    bench.checkpoint()
    bench.start().go_on().checkpoint()
    assert [packet["row"] for packet in bench.published] == [0, 1, 2, 3]


class PageSpout(Spout):
    OUTPUT_FIELDS = ["row"]
    cursor = 0

    def next_tuple(self):
        self.cursor += 2
        self.emit((self.cursor - 1,))
        stand_still()
        self.emit((self.cursor,))


def test_a_spout_is_saved_between_its_calls():
    bench = SourceBench(PageSpout)
    bench.stop(going_on=True)
    bench.start().stop(going_on=True)
    assert [packet["row"] for packet in bench.published] == [1, 2, 3, 4]


def test_a_spout_that_is_stuck_in_a_call_is_published_and_skips_nothing(impatient):
    bench = SourceBench(PageSpout)
    bench.checkpoint()
    bench.start().go_on().checkpoint()
    assert [packet["row"] for packet in bench.published] == [1, 1, 2, 3]


class Tail(BrickBase):
    OPTIONS = ["path", "mended"]

    def setup(self):
        self.file = open(self.options["path"])  # noqa: PTH123, SIM115

    def process(self):
        while line := self.file.readline():
            self.adapter.emit_new_packet(line.strip())
            if self.options["mended"]:
                self.adapter.checkpoint()
        stand_still()


def test_the_position_in_a_file_is_state_so_its_reader_is_refused_and_once_mended_reads_on(tmp_path):
    log = tmp_path / "events.log"
    log.write_text("a\nb\n")
    bench = SourceBench(Tail, settings={"path": str(log), "mended": False})
    with pytest.raises(RunError, match=r"changes state \(self.file\)"):
        bench.checkpoint()
    bench.start(Tail, checkpoints=True, settings={"path": str(log), "mended": True}).checkpoint()
    with log.open("a") as file:
        file.write("c\n")
    bench.start().checkpoint()
    assert bench.published == ["a", "b", "c"]


def test_a_live_inlet_may_draw_random_numbers_with_no_position():
    def dice():
        yield random.randrange(1)
        stand_still()

    bench = SourceBench(dice)
    bench.checkpoint()
    assert bench.published == [0]
