"""All the ways in which the verdict on a value depends on where it comes from."""

from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID

from broker_runtime.data.schema.nanoseconds import NanoDatetime, NanoTimedelta


class Policy(NamedTuple):
    # The classes that each kind is read from; a refusal names the first. None takes whatever a cell may mean: a number
    # as text, one item as a list, JSON as a record, "NA" as null, null as the default, and a name however spelled.
    takes: Mapping[str, tuple[type, ...]] | None
    names_members: bool = True  # an enum's member may be given by its name, in any letter case
    text_keys: bool = True  # a map's keys are read as cells, since JSON has no keys but text
    absent_is_null: bool = True  # for a nullable field that has no default
    arrays_of_floats: bool = True  # or else an array stays as it was sent, for the receiver's dtype to judge


_NUMBER = (int, float, Decimal)
_SENT = {
    "bool": (bool,), "int": _NUMBER, "float": _NUMBER, "decimal": (*_NUMBER, str), "str": (str,),
    "bytes": (bytes, bytearray, memoryview), "uuid": (UUID, str, bytes), "enum": (str, int),
    "date": (date, str), "time": (time, str), "datetime": (datetime, NanoDatetime, str),
    "duration": (timedelta, NanoTimedelta, str),
    "list": (list, tuple), "array": (list,), "map": (dict,), "record": (dict,),
}  # fmt: skip
# A string holds what JSON has no other way to write, such as NaN.
_IN_JSON: dict[str, tuple[type, ...]] = dict.fromkeys(("int", "float"), (*_NUMBER, str))
_IN_JSON |= dict.fromkeys(("bytes", "uuid", "date", "time", "datetime", "duration"), (str,))

CELL = Policy(None)  # from a file, a table or a topic, whose writer knew nothing of the receiver
REQUEST = Policy(_SENT | _IN_JSON)  # JSON from a caller, who has the contract
# From a brick, the test kit or gRPC, all of which have types of their own.
LINK = Policy(_SENT, names_members=False, text_keys=False, absent_is_null=False, arrays_of_floats=False)
