"""The plain RPC, called by clients that know nothing but a component's .proto file or its reflection."""

import dataclasses
import enum
import json
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Literal, TypedDict
from uuid import UUID

import grpc
import numpy
import pandas
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.data.codec.packets import Reader, decode, encode
from broker_runtime.data.schema.annotations import type_of
from broker_runtime.data.schema.nanoseconds import nanoseconds_of
from broker_runtime.engine.rpc.descriptors import Descriptors
from broker_runtime.engine.rpc.messages import read_packet, write_packet
from broker_runtime.engine.rpc.service import handler
from composer.build.codegen.render import render
from composer.build.codegen.specification import DESCRIPTORS, Specification


@dataclasses.dataclass
class Day:
    date: date
    high: float
    copies: int = 1


class Backend:
    def __init__(self, annotation):
        self.takes = self.gives = type_of(annotation)
        self.reader = Reader(annotation)
        self.is_ready = True
        self.records = [Day(date(2024, 5, day), 20.5) for day in (1, 2)]

    def ready(self):
        return self.is_ready

    def call(self, packet, port):
        taken, rejected = self.reader.values([packet])
        if rejected:
            raise ValueError(rejected[0].cause)
        [day] = taken
        if not isinstance(day, Day):
            return [] if day is None else [(port, day)]
        if day.high < 0:
            raise KeyError("é" * 20_000)
        return [("hot" if day.high > 30 else port, day)] * day.copies

    def pull(self):
        for record in self.records:
            if isinstance(record, Exception):
                raise record
            yield record


class Served:
    def __init__(self, role, annotation, address):
        self.backend = Backend(annotation)
        descriptors = render(Specification("grade", role, self.backend.takes, self.backend.gives, None)).files[
            DESCRIPTORS
        ]
        self.server = grpc.server(ThreadPoolExecutor(4), handlers=[handler(descriptors, self.backend)])
        self.server.add_insecure_port(address)
        self.server.start()
        self.address, self.channel, self.descriptors = address, grpc.insecure_channel(address), Descriptors(descriptors)

    def rpc(self, name, **fields):
        """A call that waits for its options."""
        [method] = [method for method in self.descriptors.files[-1].service[0].method if method.name == name]
        request, reply = (self.descriptors.message_class(each[1:]) for each in (method.input_type, method.output_type))
        make = self.channel.unary_stream if method.server_streaming else self.channel.unary_unary
        call = make(f"/GradeService/{name}", request.SerializeToString, reply.FromString)
        return lambda **options: getattr(call, "with_call", call)(request(**fields), timeout=30, **options)


@pytest.fixture
def serve():
    started = []
    with tempfile.TemporaryDirectory() as folder:

        def start(role="processor", annotation=Day):
            started.append(Served(role, annotation, f"unix://{folder}/{len(started)}"))
            return started[-1]

        yield start
        for served in started:
            served.channel.close()
            served.server.stop(None).wait()


def failure(call):
    with pytest.raises(grpc.RpcError) as caught:
        list(call())
    return caught.value.code().name, caught.value.details()


def test_process_gives_the_one_result_and_its_port(serve):
    served = serve()
    day, call = served.rpc("process", date="2024-05-17", high=31)()
    assert (day.date, day.high, day.copies) == ("2024-05-17", 31, 1)
    assert dict(call.trailing_metadata())["composer-port"] == "hot"


def test_process_all_gives_every_result(serve):
    served = serve()
    results = served.rpc("processAll", date="2024-05-17", copies=2)(metadata=[("composer-port", "left")])
    assert [(result.port, result.packet.date) for result in results] == [("left", "2024-05-17")] * 2
    assert list(served.rpc("processAll", date="2024-05-17", copies=0)()) == []


@pytest.mark.parametrize(
    ("fields", "code", "details"),
    [
        ({"copies": 0}, "NOT_FOUND", "The brick gave 0 results. Call processAll"),
        ({"copies": 2}, "FAILED_PRECONDITION", "The brick gave 2 results. Call processAll"),
        ({"date": "May"}, "INVALID_ARGUMENT", 'The field "date" does not fit'),
        ({"high": -1}, "UNKNOWN", "KeyError: 'ééé"),
    ],
)
def test_statuses(serve, fields, code, details):
    status = failure(serve().rpc("process", **{"date": "2024-05-17", **fields}))
    assert (status[0], status[1][: len(details)]) == (code, details)


def test_a_source_is_pulled_whole_or_record_by_record(serve):
    served = serve("source")
    for _ in range(2):
        assert [day.date for day in served.rpc("pull")()] == ["2024-05-01", "2024-05-02"]
    assert [served.rpc("next")()[0].date for _ in range(2)] == ["2024-05-01", "2024-05-02"]
    assert [failure(served.rpc("next"))[0] for _ in range(2)] == ["NOT_FOUND"] * 2


def test_a_failed_source_never_looks_finished(serve):
    served = serve("source")
    served.backend.records = [{"date": date.min, "high": "warm"}, OSError("gone")]
    code, details = failure(served.rpc("next"))
    assert code == "INTERNAL" and 'The field "high" must be a number, but is a string.' in details
    assert [failure(served.rpc("next")) for _ in range(2)] == [("UNKNOWN", "OSError: gone")] * 2


def test_an_untyped_brick_takes_json_and_may_give_nothing(serve):
    served = serve(annotation=Any)
    assert served.rpc("process", json='{"a": [1]}')()[0].record_value.fields["a"].list_value.items[0].int_value == 1
    assert served.rpc("process")()[0].WhichOneof("kind") is None


def test_health_follows_the_backend(serve):
    served = serve()
    health, request = health_pb2_grpc.HealthStub(served.channel), health_pb2.HealthCheckRequest
    served.backend.is_ready = False
    assert failure(served.rpc("process"))[0] == "UNAVAILABLE"
    watch = health.Watch(request(), timeout=30)
    assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
    served.backend.is_ready = True
    assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
    watch.cancel()
    assert health.Check(request(service="GradeService")).status == health_pb2.HealthCheckResponse.SERVING
    assert failure(lambda: health.Check(request(service="Other")))[0] == "NOT_FOUND"


def test_reflection_answers_the_standard_python_client(serve):
    channel = serve().channel
    database = ProtoReflectionDescriptorDatabase(channel)
    assert set(database.get_services()) == {
        "GradeService",
        "grpc.health.v1.Health",
        "grpc.reflection.v1.ServerReflection",
    }
    # Older databases fetch the file of a service and then cannot find the service in it, so these are asked directly.
    for symbol in "GradeService", "GradeService.process":
        question = reflection_pb2.ServerReflectionRequest(file_containing_symbol=symbol)
        [answer] = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(iter([question]))
        file = descriptor_pb2.FileDescriptorProto.FromString(answer.file_descriptor_response.file_descriptor_proto[0])
        assert file.name == "grade.proto"
    pool = descriptor_pool.DescriptorPool(database)
    assert pool.FindMessageTypeByName("Day").file.name == "grade.proto"
    assert pool.FindServiceByName("GradeService").methods[0].input_type.name == "Day"
    with pytest.raises(KeyError):
        database.FindFileContainingSymbol("Nothing")


def test_grpcurl_needs_no_proto_file(serve, require):
    grpcurl, address = require(shutil.which("grpcurl"), "grpcurl", x86_only=True), serve().address

    def call(method, request):
        return json.loads(subprocess.check_output([grpcurl, "-plaintext", "-d", json.dumps(request), address, method]))

    day = {"date": "2024-05-17", "high": 31.5, "copies": "1"}
    assert call("GradeService/processAll", day) == {"port": "hot", "packet": day}
    assert call("grpc.health.v1.Health/Check", {}) == {"status": "SERVING"}


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class LogEntry:
    text: str


@dataclasses.dataclass
class Value:
    flag: bool


@dataclasses.dataclass
class Everything:
    price: Decimal
    times: tuple[time, ...]
    moment: datetime | None
    span: timedelta
    id: UUID
    colour: Colour
    mixed: Literal[1, "a"]
    data: bytes
    log: dict[str, LogEntry]
    entry: LogEntry | None
    value: Value
    grid: list[list[float | None]]
    maybe: list[str] | None
    groups: dict[bool, list[Value | None]]
    by_day: dict[date, str]


Awkward = TypedDict("1 awkward", {"a b": str, "a_b": str, "aB": str, "": str, "é\n}": str, "9": str, "message": str})
ANYTHING = st.recursive(
    st.one_of(
        *(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(), st.binary()),
        *(st.decimals(allow_nan=False), st.dates(), st.datetimes(timezones=st.just(UTC)), st.timedeltas(), st.uuids()),
    ),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.dates() | st.tuples(st.integers()), inner),
    max_leaves=6,
)


def round_trip(annotation):
    type = type_of(annotation, batch=False)
    generated = render(Specification("x", "processor", type, type, None))
    cls = Descriptors(generated.files[DESCRIPTORS]).message_class(generated.operations[0].input_message_name)
    return lambda value: read_packet(cls.FromString(write_packet(cls(), type, value).SerializeToString()), type)


@pytest.mark.parametrize(
    ("annotation", "values"),
    [
        (Everything, st.builds(Everything, price=st.decimals(allow_nan=False), grid=st.just([[], [None, 0.0]]))),
        (Awkward, st.from_type(Awkward)),
        (Any, ANYTHING),
        (list[str], st.lists(st.text())),
        (float | None, st.none() | st.floats(allow_nan=False)),
        (list[str] | None, st.none() | st.lists(st.text())),
    ],
)
def test_messages_lose_nothing(annotation, values):
    through = round_trip(annotation)

    @given(values.map(lambda value: decode(encode(value))))
    def check(plain):
        assert through(plain) == plain

    check()


def test_a_duration_keeps_its_nanoseconds():
    span = -pandas.Timedelta(days=2, nanoseconds=7)
    assert nanoseconds_of(round_trip(timedelta)(decode(encode(span)))) == span.value


def test_arrays_keep_their_shape():
    image = numpy.arange(6, dtype="u1").reshape(2, 3)
    numpy.testing.assert_array_equal(round_trip(numpy.ndarray)(image), image, strict=True)
    numpy.testing.assert_array_equal(round_trip(Any)(image), image, strict=True)
    assert round_trip(numpy.ndarray)([[1, 2.5]]).tolist() == [[1, 2.5]]


def test_a_request_is_checked_before_any_backend_sees_it(serve):
    served = serve(annotation=dataclasses.make_dataclass("Paint", [("colour", Colour)]))
    served.backend.call = lambda packet, port: []  # as an endpoint's flow, which has no reader of its own

    assert failure(served.rpc("process", colour="green")) == (
        "INVALID_ARGUMENT",
        'The field "colour" does not fit: "green" is not one of red.',
    )
