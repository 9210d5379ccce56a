"""From a frame to the objects that a brick's annotation asks for."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, get_origin

import msgspec

from broker_runtime.api.plugin import Columns, Rejected
from broker_runtime.api.types import ANY, Type
from broker_runtime.data.arrays import to_list
from broker_runtime.data.codec.columns import row_maker, to_rows
from broker_runtime.data.codec.converting import Custom, build_custom, cause_of, convert
from broker_runtime.data.codec.declared import declared_target
from broker_runtime.data.codec.extensions import restore
from broker_runtime.data.codec.referred import Flats
from broker_runtime.data.codec.rounding import NANOSECONDS_IN_FRAME, has_times, rounding_test
from broker_runtime.data.codec.targets import late_fields, packet_target, target_of
from broker_runtime.data.codec.values import decode
from broker_runtime.data.schema.annotations import type_of
from broker_runtime.data.schema.models import is_model, keywords_of
from broker_runtime.data.schema.records import bare, is_typed_dict, members_of, positional_of

Read = tuple[list[Any], list[Rejected]]

_decode_flat = msgspec.msgpack.Decoder(list[dict[str, int | float | str | bool | None]]).decode


class Reader:
    """Each frame is tried whole, the fastest way first; only a frame with a misfit is read packet by packet."""

    def __init__(self, annotation: Any, declared: Type = ANY) -> None:
        self._annotation = annotation
        # `declared` checks the packets of a brick whose annotation does not.
        self._declared = declared if declared != ANY and type_of(annotation, batch=False) == ANY else None
        self._target = self._make_target(careful=False)
        self._type = self._declared or type_of(annotation, batch=False)
        self._may_round, self._has_times = rounding_test(self._type, annotation), has_times(self._type, annotation)
        tests = ((field.name, rounding_test(field.type, annotation)) for field in self._type.fields)
        self._column_tests = {name: test for name, test in tests if test} if self._may_round else {}
        self._finish: Callable[[list[Any]], list[Any]] | None = None
        item = self._target
        if isinstance(item, Custom) and item.record:
            item, self._finish = item.record.stand_in(), item.record.finish
        self._list: Any = list[item]  # type: ignore[valid-type]
        self._decode = msgspec.msgpack.Decoder(self._list, ext_hook=restore, dec_hook=build_custom).decode
        self._may_be_flat = self._target in (Any, dict, dict[str, Any])
        self.takes_anything = self._target is Any
        self._plan = functools.lru_cache(maxsize=64)(self._make_plan)

    def rows(self, body: bytes | memoryview) -> Read:
        if self._may_be_flat:
            with suppress(msgspec.DecodeError, ValueError):
                return Flats(_decode_flat(body)), []
            self._may_be_flat = False
        with suppress(Exception):
            packets = self._finished(self._decode(body))
            if not (self._is_delicate(packets) or (self._has_times and NANOSECONDS_IN_FRAME.search(body))):
                return packets, []
        # The typed decoder knows no extension types, so a frame with a date in it comes here too.
        return self.values(decode(body))

    def columns(self, columns: Columns) -> Read:
        if plan := self._plan(tuple(columns)):
            targets, make = plan
            with suppress(Exception):
                lists = {name: to_list(columns[name]) for name, _ in targets}
                if not any(may_round(lists.get(name, [])) for name, may_round in self._column_tests.items()):
                    return make(*[convert(lists[name], target) for name, target in targets]), []
        return self.values(to_rows(columns))

    def values(self, packets: list[Any]) -> Read:
        """The same, from plain values."""
        if self.takes_anything:
            return packets, []
        if not (is_delicate := self._is_delicate(packets)):
            with suppress(Exception):
                return self._finished(convert(packets, self._list)), []
        read, rejected = [], []
        for packet in packets:
            try:
                read.append(self._one(packet, careful=is_delicate and self._is_delicate([packet])))
            except Exception as error:
                rejected.append(Rejected(packet, cause_of(error)))
        return read, rejected

    def _is_delicate(self, packets: list[Any]) -> bool:
        return self._may_round is not None and self._may_round(packets)

    def _one(self, packet: Any, careful: bool) -> Any:
        if not careful:
            with suppress(msgspec.ValidationError):
                return convert(packet, self._target)
        return convert(packet, self._careful_target)

    @functools.cached_property
    def _careful_target(self) -> Any:
        return self._make_target(careful=True)

    def _make_target(self, careful: bool) -> Any:
        return declared_target(self._declared, careful) if self._declared else packet_target(self._annotation, careful)

    def _finished(self, packets: list[Any]) -> list[Any]:
        return self._finish(packets) if self._finish else packets

    def _make_plan(self, names: tuple[str, ...]) -> tuple[list[tuple[str, Any]], Callable[..., list[Any]]] | None:
        """How to check each column as a whole, and make records of them with no dict in between."""
        record = bare(self._annotation)
        cls, members = get_origin(record) or record, members_of(record) or []
        given = [member for member in members if member.name in names]
        if not given or any(member.required and member.name not in names for member in members):
            return None
        if is_model(cls) or late_fields(cls) or self._type.kind != "record":
            return None
        targets = [(member.name, list[target_of(member.annotation)]) for member in given]  # type: ignore[misc]
        return targets, _record_maker(cls, [member.attribute for member in given])


def _record_maker(cls: Any, attributes: list[str]) -> Callable[..., list[Any]]:
    """From one list for each attribute to instances of `cls`."""
    if is_typed_dict(cls):
        return row_maker(tuple(attributes))
    attributes = [keywords_of(cls).get(attribute, attribute) for attribute in attributes]
    if positional_of(cls)[: len(attributes)] == attributes:
        return lambda *lists: list(map(cls, *lists))
    keywords = ", ".join(f"{attribute}=v{index}" for index, attribute in enumerate(attributes))
    variables = "".join(f"v{index}, " for index in range(len(attributes)))
    return eval(f"lambda *lists: [cls({keywords}) for {variables} in zip(*lists)]", {"cls": cls})  # type: ignore[no-any-return]
