"""Reads JSON that a server has sent. A number with more digits than a float holds becomes a Decimal."""

import msgspec

from broker_runtime.data.convert.numbers import float_unless_lossy

decode_json = msgspec.json.Decoder(float_hook=float_unless_lossy).decode
