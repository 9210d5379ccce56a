from contextlib import closing

from tests.broker_runtime.builtin.net.test_kafka import cluster, send, topic  # noqa: F401
from tests.broker_runtime.builtin.sinks.support import make, take


def test_the_broker_says_how_many_messages_wait(cluster, topic):  # noqa: F811
    send(cluster, topic, [{"id": number} for number in range(5)])
    with closing(make("broker", "kafka", topic | {"start": "earliest"}, endless=True)) as broker:
        chunks = broker.read(None)
        next(chunks)
        assert broker.context.health.lag == 5
        take(chunks, 5)
        assert broker.context.health.lag == 0
