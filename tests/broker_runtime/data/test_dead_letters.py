import msgspec
import numpy
import pytest

from broker_runtime.data.codec.packets import decode, encode
from broker_runtime.data.dead_letters import DeadLetter, dead_letter
from broker_runtime.errors import RunError

PHOTO = {"name": "a.jpg", "pixels": numpy.full((300, 400, 3), 200, "uint8"), "parts": [b"\xff" * 50_000, b"small"]}


def stored(packet, port="A"):
    return msgspec.json.decode(msgspec.json.encode(dead_letter("model", packet, "a typo", port=port)), type=DeadLetter)


@pytest.mark.parametrize("port", ["A", None])
def test_a_letter_holds_large_values_once(port):
    letter = stored(PHOTO, port)
    pixels = {"dtype": "uint8", "shape": [300, 400, 3]}
    assert letter.payload == {"name": "a.jpg", "pixels": pixels, "parts": [{"bytes": 50_000}, "c21hbGw="]}
    assert len(msgspec.json.encode(letter)) < 1.34 * len(encode(PHOTO)) + 300
    assert letter.packet() == encode(PHOTO)


def test_an_edit_beside_an_outline_keeps_the_large_value():
    letter = stored(PHOTO)
    letter.payload["name"] = "b.jpg"
    mended = decode(letter.packet())
    assert mended["name"] == "b.jpg"
    assert mended["pixels"].dtype == "uint8" and numpy.array_equal(mended["pixels"], PHOTO["pixels"])
    assert mended["parts"][0] == PHOTO["parts"][0]


def test_an_outline_is_never_fed_in_for_its_value():
    letter = stored(PHOTO)
    letter.payload["parts"].pop()
    with pytest.raises(RunError, match="must keep its length"):
        letter.packet()
    letter = stored(PHOTO)
    letter.payload["image"] = letter.payload.pop("pixels")
    with pytest.raises(RunError, match="must stay in its field"):
        letter.packet()


def test_a_letter_with_nothing_large_keeps_the_first_format():
    letter = stored({"vector": numpy.arange(3)})
    assert (letter.format_version, letter.payload) == (1, {"vector": [0, 1, 2]})
