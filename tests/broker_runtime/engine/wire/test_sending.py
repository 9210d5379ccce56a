"""A sender that is slow to start is not taken for gone."""

from broker_runtime.engine.wire import sending
from broker_runtime.engine.wire.frames import Subscribe
from tests.broker_runtime.engine.member.bench import Bench


def test_a_link_waits_for_its_sender_for_as_long_as_its_receiver_does(monkeypatch):
    monkeypatch.setattr(sending, "LOOK_AGAIN", 0.001)
    outbox, subscribe, looks = Bench(lambda packet: packet).member.outbox, Subscribe("run/2", "1/brick/sink"), []

    def is_wanted():
        looks.append(None)
        if len(looks) == 50:
            outbox.open("run/2", [])
        return True

    assert sending._claim(outbox, subscribe, iter([True, True, False]).__next__) is None
    assert sending._claim(outbox, subscribe, is_wanted) is not None
    assert sending._claim(outbox, subscribe, is_wanted) is None  # it is served once
