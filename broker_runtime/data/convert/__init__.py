"""The one way from a value to a type: `converter(type, policy)`, or `column_reader` for a source's whole column."""

from broker_runtime.data.convert.columns import column_reader
from broker_runtime.data.convert.notation import MISSING, Ambiguous, Notation, Unreadable
from broker_runtime.data.convert.policy import CELL, LINK, REQUEST
from broker_runtime.data.convert.values import converter

__all__ = ["CELL", "LINK", "MISSING", "REQUEST", "Ambiguous", "Notation", "Unreadable", "column_reader", "converter"]
