"""dlt's side of `benchmarks.databases`: python dlt_loads.py SETTING URL, in the folder of the data."""

import os
import sys

import dlt


def to_parquet(url, return_type):
    from dlt.sources.sql_database import sql_table

    rows = sql_table(
        url, "sales", backend="connectorx", chunk_size=500_000, backend_kwargs={"conn": url, "return_type": return_type}
    )
    pipeline = dlt.pipeline("out", "state", destination=dlt.destinations.filesystem("lake"), dataset_name="out")
    pipeline.run(rows, loader_file_format="parquet")


def to_postgresql(url, file_format):
    import pyarrow.csv

    @dlt.resource(name="loaded")
    def rows():
        yield from pyarrow.csv.open_csv("sales.csv", pyarrow.csv.ReadOptions(block_size=16 << 20))

    # Several files, which are loaded side by side.
    os.environ |= {"DATA_WRITER__FILE_MAX_ITEMS": "250000", "DATA_WRITER__DISABLE_COMPRESSION": "true"}
    pipeline = dlt.pipeline("in", "state", destination=dlt.destinations.postgres(url), dataset_name="dlt")
    pipeline.run(rows, loader_file_format=file_format)


if __name__ == "__main__":
    setting, url = sys.argv[1:]
    (to_parquet if setting.startswith("arrow") else to_postgresql)(url, setting)
