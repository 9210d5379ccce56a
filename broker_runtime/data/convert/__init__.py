"""Reads what a source holds, text or typed, as the type that a receiver wants. Nothing is wrapped or guessed."""

from broker_runtime.data.convert.columns import ColumnReader, column_reader
from broker_runtime.data.convert.notation import MISSING, Ambiguous, Notation, Unreadable
from broker_runtime.data.convert.values import field_reader

__all__ = [
    "MISSING",
    "Ambiguous",
    "ColumnReader",
    "Notation",
    "Unreadable",
    "column_reader",
    "field_reader",
]
