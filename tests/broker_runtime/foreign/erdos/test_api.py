"""Timestamps, streams, the order of callbacks, and a driver's mistakes."""

import sys
import threading
from types import SimpleNamespace

import pytest

from broker_runtime.foreign.erdos.inbox import Inbox
from broker_runtime.foreign.erdos.profiling import Trace
from broker_runtime.foreign.erdos.streams import InputStream
from composer import flow as erdos
from composer.errors import UsageError
from composer.spec.frontends import load

TOP = erdos.Timestamp(is_top=True)


def at(*coordinates):
    return erdos.Timestamp(coordinates=coordinates)


def inputs(count):
    failures = []
    inbox = Inbox(SimpleNamespace(), count, lambda message, error: failures.append(error))
    return inbox, [InputStream(str(index), inbox, index) for index in range(count)], failures


def test_timestamps_are_ordered_as_words_with_top_last():
    assert sorted([TOP, at(2, 0), at(1, 9)]) == [at(1, 9), at(2, 0), TOP]
    assert {at(1): "found"}[erdos.Timestamp(at(1))] == "found" and erdos.Timestamp(TOP).is_top
    with pytest.raises(ValueError, match="differ in length"):
        assert at(1) < at(1, 2)
    with pytest.raises(TypeError, match="coordinates="):
        erdos.Timestamp([1])


def test_sending_below_the_watermark_or_after_top_raises():
    sent = []
    stream = erdos.WriteStream("out", sent.append)
    for message in (erdos.Message(at(9), 0), erdos.WatermarkMessage(at(5)), erdos.Message(at(5), 0)):
        stream.send(message)
    for message in (erdos.Message(at(4), 0), erdos.WatermarkMessage(at(4))):
        with pytest.raises(ValueError, match=r"\[4\] is below the watermark \[5\]"):
            stream.send(message)
    stream.send(erdos.WatermarkMessage(TOP))
    with pytest.raises(erdos.StreamClosed):
        stream.send(erdos.Message(at(9), 0))
    assert len(sent) == 4 and stream.is_closed()


def test_callbacks_begin_after_run_and_a_joint_watermark_only_rises():
    inbox, (left, right), failures = inputs(2)
    calls = []
    left.add_callback(lambda message: calls.append(1 / message.data))
    left.add_watermark_callback(lambda stamp: calls.append(f"left {stamp}"))
    erdos.add_watermark_callback([left, right], [], lambda stamp: calls.append(f"both {stamp}"))
    for index, message in [
        (0, erdos.Message(at(1), 0)),
        (0, erdos.Message(at(1), 1)),
        (0, erdos.WatermarkMessage(at(3))),
    ]:
        inbox.take(index, message)
    assert not calls
    inbox.run_returned()
    for index, stamp in [(1, at(1)), (0, at(3)), (1, TOP), (0, TOP)]:
        inbox.take(index, erdos.WatermarkMessage(stamp))
    assert calls == [1, "left [3]", "both [1]", "left [3]", "both [3]", "left []", "both []"]
    assert [type(error) for error in failures] == [ZeroDivisionError] and left.is_closed()


def test_a_reader_holds_its_sender_back_and_gets_top_at_the_end():
    inbox, [stream], _ = inputs(1)
    assert stream.try_read() is None
    got = []
    reader = threading.Thread(target=lambda: [got.append(stream.read().data) for _ in range(4)])
    reader.start()
    for n in range(3):
        inbox.take(0, erdos.Message(at(n), n))
        assert got == list(range(n + 1))
    inbox.end()
    reader.join()
    with pytest.raises(erdos.StreamClosed):
        stream.try_read()


def test_profiled_methods_give_percentiles(tmp_path):
    class Timed(erdos.Operator):
        _config, _trace = erdos.OperatorConfig("op"), Trace(tmp_path / "trace")

        @erdos.profile_method()
        def work(self, message):
            return message.data

    operator = Timed()
    assert operator.work(erdos.Message(at(7), "done")) == "done"
    assert '"name": "op.work"' in (tmp_path / "trace").read_text()
    for duration in (10, 20):
        operator.add_trace_event({"name": "own", "dur": duration})
    assert (operator.get_runtime("own", 50), operator.get_runtime("none", 50)) == (15, None)


@pytest.fixture
def described(project, monkeypatch):
    monkeypatch.setattr(sys, "meta_path", sys.meta_path.copy())
    head = (
        "import erdos, os, threading\nfrom erdos.operators.map import Map\nrows = erdos.broker('csv', path='a.csv')\n"
    )
    return lambda line: load(project.write("driver.py", f"{head}{line}\nerdos.run()\n"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("erdos.connect(Map, erdos.OperatorConfig(), [rows])", "missing a required argument: 'function'"),
        ("erdos.connect(Map, erdos.OperatorConfig(), [[rows]], len)", "Expected a stream"),
        ("erdos.connect(Map, erdos.OperatorConfig(), [erdos.LoopStream()], len)", "never closed"),
        ("erdos.reset(); erdos.sink('stdout', rows)", "made before reset()"),
        ("erdos.connect(Map, erdos.OperatorConfig(), [rows], threading.Lock())", "cannot be sent to its process"),
        ("erdos.connect(Map, erdos.OperatorConfig(replicas=2), [rows], len)", "runs as one process"),
        ("key = os.environ['API_KEY']; erdos.brick(lambda row: key, rows)", "The value of $API_KEY would be in this"),
    ],
)
def test_a_drivers_mistake_is_named_with_its_line(described, monkeypatch, line, message):
    monkeypatch.setenv("API_KEY", "not-for-images")
    with pytest.raises(UsageError, match=r"driver\.py:4: ") as caught:
        described(line)
    assert message in str(caught.value) and "broker_runtime" not in str(caught.value)


def test_what_an_image_would_lack_is_refused(described):
    assert "needs the driver" in described("erdos.ExtractStream(rows)").unbuildable
    [mistake] = described("import numpy; erdos.brick(lambda row: numpy.pi, rows)").mistakes
    assert "This uses numpy" in mistake.message


def test_an_unchanged_driver_gives_the_same_code_again(described, project):
    def shipped():
        described("Own = type('Own', (Map,), {}); erdos.connect(Own, erdos.OperatorConfig(), [rows], lambda m: m)")
        return next(project.root.glob(".composer/**/Own_brick.py")).read_text()

    assert shipped() == shipped()
