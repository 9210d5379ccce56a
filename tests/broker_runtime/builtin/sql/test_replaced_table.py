from contextlib import closing

import pytest

from broker_runtime.errors import RunError
from broker_runtime.mapping import as_rows
from tests.broker_runtime.builtin.sinks.support import make

COUNTERS = {
    "sqlite": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "postgresql": "serial PRIMARY KEY",
    "mysql": "int AUTO_INCREMENT PRIMARY KEY",
}


def test_deleted_rows_do_no_harm_but_a_table_that_counts_anew_is_refused(database):
    def add(count):
        database.run(f"INSERT INTO {table} (item) VALUES " + ", ".join(["('tea')"] * count))

    def read(position, **more):
        settings = {"url": database.url, "table": table, "key": "id", "incremental": True, **more}
        with closing(make("broker", "sql", settings)) as broker:
            chunks = list(broker.read(position))
        return [row["id"] for chunk in chunks for row in as_rows(chunk.packets)], chunks[-1].position

    columns = f"id {COUNTERS[database.url.partition(':')[0]]}, item text"
    table = database.new_table(columns)
    add(3)
    ids, position = read(None)
    assert ids == [1, 2, 3]

    database.run(f"DELETE FROM {table} WHERE id > 1")
    assert read(position)[0] == []

    database.run(f"DROP TABLE {table}", f"CREATE TABLE {table} ({columns})")
    add(2)
    with pytest.raises(RunError, match=r"up to id 3, but now numbers its rows from 3.* --forget tested"):
        read(position)
    assert read(position, overlap=0)[0] == []
