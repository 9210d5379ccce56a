import copy
import io
from zoneinfo import ZoneInfo

import pytest

from broker_runtime.data.codec.packets import decode, encode
from broker_runtime.data.schema.nanoseconds import at_nanoseconds, lasting_nanoseconds, nanoseconds_of
from broker_runtime.engine.state.pickling import Loader, Memo

IN_A_REPEATED_HOUR = 1_729_992_600_123_456_789  # the second 02:30 of 27 October 2024 in Berlin


def through_a_link(value):
    return decode(encode(value))


def through_a_checkpoint(value):
    Memo([]).dump(value, file := io.BytesIO())
    return Loader(io.BytesIO(file.getvalue()), []).load()


@pytest.mark.parametrize("duplicate", [through_a_checkpoint, through_a_link, copy.copy, copy.deepcopy])
@pytest.mark.parametrize(
    "make", [at_nanoseconds, lasting_nanoseconds, lambda count: at_nanoseconds(count, ZoneInfo("Europe/Berlin"))]
)
def test_a_copy_keeps_its_nanoseconds(make, duplicate):
    assert nanoseconds_of(duplicate(make(IN_A_REPEATED_HOUR))) == IN_A_REPEATED_HOUR
