import pytest

from broker_runtime.data.codec.packets import Reader
from broker_runtime.data.schema.fit import describe, misfits
from composer.build.codegen.render import render
from composer.build.codegen.specification import Specification
from composer.errors import UsageError
from composer.spec.proto_files import message_type, read_proto
from tests.conftest import INPUTS

DAYS = """
    syntax = "proto3";
    package acme.weather;
    import "acme/place.proto";
    import "google/protobuf/timestamp.proto";
    import "google/protobuf/wrappers.proto";

    message Day {
      enum Sky { CLEAR = 0; RAIN = 1; }
      message Gust { float speed = 1; }
      google.protobuf.Timestamp at = 1;
      google.protobuf.Int32Value count = 2;
      optional double high = 3;
      map<string, Gust> gusts = 4;
      Sky sky = 5;
      acme.Place place = 6;
      Day before = 7;
    }
    service Days { rpc watch(stream Day) returns (stream acme.Place) {} }
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPOSER_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def days(project):
    project.write("my protos/acme/place.proto", 'syntax = "proto3"; package acme; message Place { string name = 1; }')
    return project.write("my protos/acme/weather/days.proto", DAYS)


def test_messages_and_rpcs(days):
    assert [describe(field.type) for field in message_type(days, "acme.weather.Day").fields] == [
        "datetime | None", "int32 | None", "double | None", "dict[string, Gust]", "Sky", "Place | None", "any",
    ]  # fmt: skip
    assert message_type(days, "Gust") == read_proto(days).messages["Day.Gust"]
    [rpc] = read_proto(days).rpcs
    assert (rpc.path, rpc.output, rpc.input_stream, rpc.output_stream) == (
        "/acme.weather.Days/watch", "acme.Place", True, True,
    )  # fmt: skip


def test_an_edit_of_an_imported_file_is_seen(days, project):
    assert message_type(days, "Place").fields[0].name == "name"
    project.write("my protos/acme/place.proto", 'syntax = "proto3"; package acme; message Place { string town = 1; }')
    assert message_type(days, "Place").fields[0].name == "town"


def test_proto2_with_a_byte_order_mark(project):
    proto = project.write(
        "old.proto", "\ufeffmessage Old {\r\n required int32 a = 1;\r\n optional int32 b = 2;\r\n}".encode()
    )
    assert Reader(dict, message_type(proto, "Old")).values([{"a": 1}]) == ([{"a": 1, "b": None}], [])


def test_mistakes_name_the_file_and_the_line(days, project):
    with pytest.raises(UsageError, match=r'days.proto:1: There is no message "Dya". Did you mean "Day"\?'):
        message_type(days, "Dya")
    with pytest.raises(UsageError, match=r'bad.proto:3: "strin" is not defined'):
        read_proto(project.write("bad.proto", 'syntax = "proto3";\nmessage A {\n  strin a = 1;\n}'))
    with pytest.raises(UsageError, match=r"mac.proto:1: Its lines end in CR alone"):
        read_proto(project.write("mac.proto", b"// days\rmessage A {}\r"))
    with pytest.raises(UsageError, match=r"none.proto:1: There is no such file"):
        read_proto(project.root / "none.proto")


def test_every_message_can_type_a_brick():
    check_messages([INPUTS / "shapes.proto"])


def test_so_can_every_message_of_the_samples(samples):
    # Two of these files hold JSON and the path of a link.
    protos = [proto for proto in sorted(samples.rglob("*.proto")) if b"message " in proto.read_bytes()]
    assert len(protos) > 30
    check_messages(protos)


def check_messages(protos):
    for proto in protos:
        messages = read_proto(proto).messages
        assert messages and all({rpc.input, rpc.output} <= messages.keys() for rpc in read_proto(proto).rpcs)
        for type in messages.values():
            assert misfits(type, type) == []
            assert len(Reader(dict, type).values([5])[1]) == 1
            assert render(Specification("brick", "processor", type, type, None)).operations
