"""The mapping table: which source column fills which field of the receiver, and the conversion that follows it."""

from broker_runtime.api.types import REST
from broker_runtime.data.convert import Notation
from broker_runtime.mapping.mapper import Mapper, Where, as_rows
from broker_runtime.mapping.matching import Match, Pair, match
from broker_runtime.mapping.tables import Row, source_table, table_of_records, table_rows

__all__ = [
    "REST",
    "Mapper",
    "Match",
    "Notation",
    "Pair",
    "Row",
    "Where",
    "as_rows",
    "match",
    "source_table",
    "table_of_records",
    "table_rows",
]
