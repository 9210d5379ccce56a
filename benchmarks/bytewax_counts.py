"""Counts the rows of rows.csv by key, for large_state.py."""

import json
from operator import itemgetter
from pathlib import Path

import bytewax.operators as op
from bytewax.connectors.files import CSVSource, FileSink
from bytewax.dataflow import Dataflow

flow = Dataflow("counts")
counts = op.count_final("count", op.input("rows", flow, CSVSource(Path("rows.csv"))), itemgetter("key"))
lines = op.map("line", counts, lambda it: ("all", json.dumps({"key": it[0], "count": it[1]})))
op.output("out", lines, FileSink(Path("bytewax.jsonl")))
