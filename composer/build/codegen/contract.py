"""A component's typed service and its messages, as the template of its .proto file wants them."""

import json
import re
import unicodedata
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from broker_runtime.api.types import ANY, Field, Type
from broker_runtime.engine.rpc import layout
from composer.build.codegen.specification import Role

_SCALARS = {"bool": "bool", "int": "int64", "float": "double", "str": "string", "bytes": "bytes"}
_TEXT_FORMS = {
    "decimal": 'a decimal, such as "19.90"',
    "date": 'a date, such as "2024-05-17"',
    "time": 'a time, such as "08:30:00"',
    "datetime": 'a date and time, such as "2024-05-17T08:30:00+02:00"',
    "duration": 'a duration, such as "PT90S"',
    "uuid": "a UUID",
}
_ONE_WAY = {
    "sink": "What this sink takes. It writes only within a run.",
    "intake": "Hands in a packet, and returns once a checkpoint holds it.",
}
_SHARED_NAMES = ("Empty", "Emitted", "Array", "Value", "ValueList", "ValueRecord", "ValueMap")


@dataclass(frozen=True)
class ProtoRpc:
    name: str
    input: str
    output: str
    comment: str
    streams: bool = False

    @property
    def returns(self) -> str:
        return f"stream {self.output}" if self.streams else self.output


@dataclass(frozen=True)
class Line:
    type: str
    name: str
    tag: int
    comment: str = ""


@dataclass
class ProtoMessage:
    name: str
    fields: list[Line] = field(default_factory=list)


class Contract:
    def __init__(self, component: str, role: Role, takes: Type, gives: Type) -> None:
        self.service = f"{type_name(component)}Service"
        self.messages: list[ProtoMessage] = []
        self.shared: dict[str, None] = {}  # the templates of Value and Array, where they are used
        self._names: dict[Type, str] = {}
        self._taken = {self.service, *_SHARED_NAMES}
        self.rpcs = self._rpcs(role, takes, gives)

    @classmethod
    def bare(cls) -> "Contract":
        """With no rpc and no message yet."""
        contract = cls("", "sink", ANY, ANY)
        contract.rpcs, contract.messages, contract.shared = [], [], {}
        return contract

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(names)

    def new_name(self, hint: str) -> str:
        self._taken.add(name := _unused(type_name(hint), self._taken, str))
        return name

    def _rpcs(self, role: Role, takes: Type, gives: Type) -> list[ProtoRpc]:
        """The first is the one that the blueprint names."""
        if role == "source":
            given = self.packet_message(gives, "Output")
            self.messages.append(ProtoMessage("Empty"))
            return [
                ProtoRpc(layout.NEXT, "Empty", given, "The next record. After the last, the status is NOT_FOUND."),
                ProtoRpc(layout.PULL, "Empty", given, "Every record, from the first.", streams=True),
            ]
        taken = self.packet_message(takes, "Input")
        if role in _ONE_WAY:
            self.messages.append(ProtoMessage("Empty"))
            return [ProtoRpc(layout.PROCESS, taken, "Empty", _ONE_WAY[role])]
        given = self.packet_message(gives, "Output")
        self.messages.append(ProtoMessage("Emitted", [Line("string", "port", 1), Line(given, "packet", 2)]))
        return [
            ProtoRpc(
                layout.PROCESS, taken, given, f"A packet's one result. For none or several, call {layout.PROCESS_ALL}."
            ),
            ProtoRpc(
                layout.PROCESS_ALL, taken, "Emitted", "Every result of a packet, each with its port.", streams=True
            ),
        ]

    def packet_message(self, type: Type, hint: str) -> str:
        type = layout.expressible(type)
        return self._single(type, hint) if layout.is_message(type) else self._box(type, hint)

    def _single(self, type: Type, hint: str) -> str:
        if type.kind in ("any", "array"):
            self.shared |= dict.fromkeys(["value.proto.j2"] * (type.kind == "any") + ["array.proto.j2"])
            return "Value" if type.kind == "any" else "Array"
        if type.kind == "record":
            type = replace(type, nullable=False)
            return self._message(type, type.name or hint, lambda: self._lines(type.fields))
        if type.kind == "enum":
            return "string" if isinstance(type.choices[0][1], str) else type.proto or "int64"
        return "string" if type.kind in layout.AS_TEXT else type.proto or _SCALARS[type.kind]

    def _box(self, type: Type, hint: str) -> str:
        return self._message(
            Type("list", item=type), hint, lambda: [self._line(Field("value", type, 1), "value", 1, hint)]
        )

    def _message(self, key: Type, hint: str, lines: Callable[[], list[Line]]) -> str:
        if key not in self._names:
            name = self._names[key] = self.new_name(hint)
            message = ProtoMessage(name)
            self.messages.append(message)
            message.fields = lines()
        name = self._names[key]
        return f".{name}" if name.endswith("Entry") else name  # a map field `log` defines a LogEntry of its own

    def _lines(self, fields: tuple[Field, ...]) -> list[Line]:
        tags = [field.tag for field in fields]
        if len(set(tags)) < len(tags) or min(tags, default=1) < 1:
            tags = list(range(1, len(tags) + 1))
        lines, taken = [], set[str]()
        for member, tag in zip(fields, tags, strict=True):
            name = _unused(_identifier(member.name, "field"), taken, _json_name)
            taken.add(_json_name(name))
            lines.append(self._line(member, name, tag, name))
        return lines

    def _line(self, member: Field, name: str, tag: int, hint: str) -> Line:
        type = layout.expressible(member.type)
        if layout.is_boxed_field(type):
            written = self._box(replace(type, nullable=False), f"{hint}_{type.kind}")
        elif type.kind == "list":
            written = f"repeated {self._item(type, hint)}"
        elif type.kind == "map":
            written = f"map<{self._single(type.key or ANY, hint)}, {self._item(type, hint)}>"
        else:
            optional = (type.nullable or not member.required) and not layout.is_message(type)
            written = "optional " * optional + self._single(type, hint)
        # JSON's escapes keep users' text on its line.
        notes = [json.dumps(member.name) * (name != member.name), _note(layout.expressible(type.item or type))]
        return Line(written, name, tag, f"  // {', '.join(filter(None, notes))}" if any(notes) else "")

    def _item(self, container: Type, hint: str) -> str:
        item = layout.expressible(container.item or ANY)
        return (self._box if layout.is_boxed_item(item) else self._single)(item, f"{hint}_item")


def _note(type: Type) -> str:
    if type.kind != "enum":
        return _TEXT_FORMS.get(type.kind, "")
    labelled = (
        json.dumps(value) if isinstance(value, str) or name == str(value) else f"{value} ({json.dumps(name)[1:-1]})"
        for name, value in type.choices
    )
    return f"one of {', '.join(labelled)}"


def _identifier(text: str, stand_in: str) -> str:
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub(r"\W+", "_", letters).strip("_") if re.search(r"\W", letters) else letters
    return name if re.match(r"_?[A-Za-z]", name) else f"{stand_in}_{name}".rstrip("_")


def type_name(text: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in _identifier(text, "the").split("_"))


def _json_name(name: str) -> str:
    """protobuf refuses two fields whose names differ only in case and underscores."""
    return name.replace("_", "").lower()


def _unused(name: str, taken: Container[str], key: Callable[[str], str]) -> str:
    candidate, number = name, 1
    while key(candidate) in taken:
        number += 1
        candidate = f"{name}{number}"
    return candidate
