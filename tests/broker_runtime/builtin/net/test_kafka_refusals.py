"""What the real client makes of Kafka's refusals, which stand-ins give."""

import ssl
from contextlib import closing
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError

from broker_runtime.builtin.net import kafka
from broker_runtime.errors import RunError
from composer.testing.conformance import records
from tests.broker_runtime.builtin.net import kafka_mocks as mocks
from tests.broker_runtime.builtin.net.servers import certify
from tests.broker_runtime.builtin.sinks.support import make, read_all, start_sink, store, take
from tests.support import wait_until

LOGIN = {"sasl.mechanism": "PLAIN", "sasl.username": "me", "sasl.password": "not-the-word"}
RESUMED = {"topic": "events", "offsets": [[0, 5]], "ends": [[0, 9]]}
TOO_LARGE = KafkaError.MSG_SIZE_TOO_LARGE
STARTS = {
    "sink": lambda settings: start_sink("kafka", settings, endless=True),
    "broker": lambda settings: read_all("kafka", settings, endless=True),
    "resumed": lambda settings: read_all("kafka", settings, RESUMED, endless=True),
    "resumed finite": lambda settings: read_all("kafka", settings | {"until_end": True}, RESUMED),
}


@pytest.fixture
def cluster():
    with closing(mocks.MockCluster()) as cluster:
        yield cluster


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(kafka, "ANSWER_SECONDS", 0.2)


def stored(cluster, **settings):
    return read_all("kafka", cluster.settings | {"until_end": True} | settings)


@pytest.mark.parametrize("start", STARTS)
def test_a_wrong_password_fails_even_an_endless_run_at_once(impatient, start):
    with (
        mocks.refusing_logins() as server,
        pytest.raises(RunError, match=r"Invalid username.*sasl.password") as failure,
    ):
        STARTS[start](server | {"config": LOGIN | {"security.protocol": "SASL_PLAINTEXT"}})
    assert "not-the-word" not in str(failure.value)


def test_tls_is_verified_against_the_ca_file(impatient, tmp_path):
    cert, key = certify(tmp_path, "server")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    with mocks.refusing_logins(tls) as server:
        server["config"] = LOGIN | {"security.protocol": "SASL_SSL"}
        with pytest.raises(RunError, match=r'certificate verify failed.*"ca_file"'):
            start_sink("kafka", server)
        with pytest.raises(RunError, match="Invalid username"):
            start_sink("kafka", server | {"ca_file": cert})


@pytest.mark.parametrize("start", ["sink", "broker", "resumed"])
def test_a_forbidden_topic(cluster, start):
    cluster.forbid_the_topic()
    with pytest.raises(RunError, match=r"Topic authorization failed.*ACLs"):
        STARTS[start](cluster.settings)


@pytest.mark.parametrize(
    ("request_kind", "error"),
    [(mocks.PRODUCE, "TOPIC_AUTHORIZATION_FAILED"), (mocks.INIT_PRODUCER_ID, "CLUSTER_AUTHORIZATION_FAILED")],
)
def test_a_sink_that_may_not_write(cluster, request_kind, error):
    cluster.answer(request_kind, [getattr(KafkaError, error)] * 100)
    with pytest.raises(RunError, match=r"authorization failed.*ACLs"):
        store("kafka", cluster.settings, records(0, 3))


def test_only_a_named_group_needs_a_permission(cluster, impatient):
    store("kafka", cluster.settings, records(0, 3))
    cluster.answer(mocks.FIND_COORDINATOR, [KafkaError.GROUP_AUTHORIZATION_FAILED] * 1000)
    assert stored(cluster) == records(0, 3)
    with pytest.raises(RunError, match=r"use the group readers. Grant Read"):
        stored(cluster, group="readers")


def test_a_batch_that_is_too_large_arrives_in_parts_and_in_order(cluster):
    packets = [{"id": number, "text": "x" * 1000} for number in range(2500)]
    cluster.answer(mocks.PRODUCE, [TOO_LARGE, TOO_LARGE])
    assert store("kafka", cluster.settings, packets) == []
    assert stored(cluster) == packets


@pytest.mark.parametrize("error", [TOO_LARGE, KafkaError.INVALID_RECORD])
def test_only_the_message_to_blame_is_set_aside(cluster, error):
    packets = records(0, 4)
    cluster.answer(mocks.PRODUCE, [error, 0, error, error])  # all, the first half, the second, and its first message
    assert [each.payload for each in store("kafka", cluster.settings, packets)] == [packets.pop(2)]
    assert stored(cluster) == packets


def test_a_group_with_members_is_refused_before_anything_is_read(cluster):
    cluster.answer(mocks.OFFSET_COMMIT, [KafkaError.UNKNOWN_MEMBER_ID])
    with pytest.raises(RunError, match="readers takes no commits while others are in it"):
        stored(cluster, group="readers")


def test_a_finite_run_whose_last_commit_is_refused_fails(project, cluster):
    store("kafka", cluster.settings, records(0, 3))
    source = {"broker": "kafka", **cluster.settings, "group": "readers", "until_end": True}
    project.solution({"in": source, "out": {"sink": "jsonl", "path": "out.jsonl"}}, ["in -> out"])
    cluster.answer(mocks.OFFSET_COMMIT, [0, KafkaError.UNKNOWN_MEMBER_ID])
    said = project.compose("run", "solution.json", expect=1).stderr
    assert "by partition: 0: 3." in said and "Traceback" not in said
    assert project.jsonl("out.jsonl") == records(0, 3)


def test_an_endless_run_tells_of_a_refused_commit_and_repeats_it(cluster, caplog):
    store("kafka", cluster.settings, records(0, 3))
    cluster.answer(mocks.OFFSET_COMMIT, [0, KafkaError.UNKNOWN_MEMBER_ID])
    with closing(make("broker", "kafka", cluster.settings | {"group": "readers"})) as broker:
        chunks = broker.read(None)
        position = take(chunks, 3)[2]
        broker.commit(position)
        wait_until(lambda: next(chunks) and "behind the checkpoint" in caplog.text)
        broker.commit(position)
    assert stored(cluster, group="readers") == []


def test_the_position_passes_the_marker_of_a_transaction(cluster):
    """The mock writes no markers, so its last message is hidden as the client hides one."""

    def unless_last(event):
        return event if event is None or event.error() or event.offset() < 2 else None

    store("kafka", cluster.settings, records(0, 3))
    with closing(make("broker", "kafka", cluster.settings)) as broker:
        chunks = broker.read(None)
        next(chunks)
        real = broker.consumer
        hiding = {"poll": lambda seconds: unless_last(real.poll(seconds)), "consume": lambda *_: []}
        kept = {name: getattr(real, name) for name in ("assign", "close", "get_watermark_offsets")}
        broker.consumer = SimpleNamespace(**kept, **hiding)
        assert take(chunks, 2)[0] == records(0, 2)
        wait_until(lambda: next(chunks).position["offsets"] == [[0, 3]])
