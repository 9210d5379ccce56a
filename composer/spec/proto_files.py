"""Reads the messages and rpcs of a user's .proto file."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from broker_runtime.api.types import Type
from broker_runtime.data.schema.protobuf import descriptor_type
from broker_runtime.system.files import file_digest, read_record
from broker_runtime.system.wording import did_you_mean, listed
from composer.errors import UsageError
from composer.folders import RUNTIME, cache_folder
from composer.generated import write_if_changed


class Rpc(msgspec.Struct, frozen=True):
    service: str  # with its package
    name: str
    input: str  # a key of `ProtoFile.messages`
    output: str
    input_stream: bool
    output_stream: bool
    full_input: str  # with its package
    full_output: str

    @property
    def path(self) -> str:
        return f"/{self.service}/{self.name}"


class ProtoFile(msgspec.Struct):
    package: str
    messages: dict[str, Type]  # by name within the package, such as "Outer.Inner"; also imported ones that an rpc uses
    rpcs: list[Rpc]
    descriptors: bytes  # the FileDescriptorSet of the file and its imports; the file itself is the last
    digests: dict[str, str]  # by path, of each file that this was read from


def message_type(proto: Path, message: str) -> Type:
    """`message` may have its package and outer messages before it, or leave them out where that is unambiguous."""
    contents = read_proto(proto)
    name = message.removeprefix(".").removeprefix(f"{contents.package}.")
    found = [name] if name in contents.messages else [key for key in contents.messages if key.endswith(f".{name}")]
    if len(found) == 1:
        return contents.messages[found[0]]
    if found:
        mend = "Did you mean " + " or ".join(f'"{key}"' for key in found) + "?"
    else:
        mend = did_you_mean(name, contents.messages) or f"Its messages are {listed(contents.messages)}."
    raise UsageError(f'{proto}:1: There is no message "{message}". {mend}')


def read_proto(proto: Path) -> ProtoFile:
    if not proto.is_file():
        raise UsageError(f"{proto}:1: There is no such file.")
    cached = cache_folder("protos") / hashlib.sha256(bytes(proto.absolute())).hexdigest()
    contents = read_record(cached, ProtoFile)
    if contents and contents.digests == _digests(map(Path, contents.digests)):
        return contents
    contents = _compile(proto.absolute())
    write_if_changed(cached, msgspec.json.encode(contents))
    return contents


def _compile(proto: Path) -> ProtoFile:
    from broker_runtime.engine.rpc.descriptors import Descriptors
    from composer.spec.protoc import compile_descriptors

    if b"\r" in (text := proto.read_bytes()) and b"\n" not in text:
        # protoc would read all that follows the first comment as a part of it.
        raise UsageError(f"{proto}:1: Its lines end in CR alone. Save it with LF or CRLF line endings.")
    # An import is written from the root of its tree of .proto files, which may be any folder above this one.
    folders = list(proto.parents[:-1]) or [proto.parent]
    compiled = compile_descriptors([proto], folders)
    descriptors = Descriptors(compiled)
    file = descriptors.pool.FindFileByName(descriptors.files[-1].name)

    def name(message: Any) -> str:
        return str(message.full_name.removeprefix(f"{file.package}."))

    messages = list(_nested(file.message_types_by_name[message.name] for message in descriptors.files[-1].message_type))
    rpcs = []
    for declared in descriptors.files[-1].service:
        service = file.services_by_name[declared.name]
        for method, written in zip(service.methods, declared.method, strict=True):
            takes, gives = method.input_type, method.output_type
            messages += [takes, gives]
            streams = written.client_streaming, written.server_streaming
            full_names = takes.full_name, gives.full_name
            rpcs.append(Rpc(service.full_name, method.name, name(takes), name(gives), *streams, *full_names))
    sources = [folder / imported.name for imported in descriptors.files for folder in folders]
    sources += [Path(__file__), RUNTIME / "data" / "schema" / "protobuf.py"]
    return ProtoFile(
        package=file.package,
        messages={name(message): descriptor_type(message) for message in messages},
        rpcs=rpcs,
        descriptors=compiled,
        digests=_digests(sources),
    )


def _nested(messages: Any) -> Iterator[Any]:
    for message in messages:
        if not message.GetOptions().map_entry:
            yield message
            yield from _nested(message.nested_types)


def _digests(files: Iterable[Path]) -> dict[str, str]:
    return {str(file): file_digest(file).hex() for file in files if file.is_file()}
