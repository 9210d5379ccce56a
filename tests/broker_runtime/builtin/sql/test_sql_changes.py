"""Tables that change: new columns, `sync`, a result with no rows, and foreign keys."""

import json
from contextlib import closing

import pytest

from broker_runtime.errors import RunError
from tests.broker_runtime.builtin.sinks.support import start_sink, store
from tests.broker_runtime.builtin.sql.support import SECRET, copy, into, new_run, rows, write_solution

ITEMS = "id int PRIMARY KEY, name varchar(9)"


def named(*names):
    return [{"id": number, "name": name} for number, name in enumerate(names) if name]


def test_a_new_field_adds_a_column_to_our_table_and_to_another_on_request(database):
    ours, theirs, asked = into(database), into(database, "id int"), into(database, "id int", add_columns=True)
    closed = into(database, add_columns=False)
    for target in ours, theirs, asked, closed:
        store("sql", target, [{"id": 1}], **new_run())
    for target in ours, asked:
        assert store("sql", target, [{"id": 2}], [{"id": 3, "size": 1.5}], **new_run()) == []
        assert [list(row.values()) for row in rows(database, target["table"])] == [[1, None], [2, None], [3, 1.5]]
    for target in theirs, closed:
        [rejected] = store("sql", target, [{"id": 3, "size": 1.5}], **new_run())
        assert '"add_columns": true' in rejected.cause


def test_a_new_column_survives_a_crash_and_keeps_the_tables_indexes(database):
    target = into(database, mode="upsert", key="id")
    store("sql", target, [{"id": 1, "size": 1}], **new_run())
    database.run(f"CREATE UNIQUE INDEX {target['table']}_size ON {target['table']} (size)")
    with closing(start_sink("sql", target)) as sink:
        assert sink.write([{"id": 2, "size": 1.5, "name": "b"}]) == []
        receipt = sink.stage()
    with closing(start_sink("sql", target, receipt)) as sink:
        sink.publish(receipt)
    assert [list(row.values()) for row in rows(database, target["table"])] == [[1, 1, None], [2, 1.5, "b"]]
    with database.connect() as connection:
        assert {"size"} in connection.unique_keys(target["table"])


def test_a_column_that_the_source_drops_may_be_null_from_then_on(database):
    source, target = into(database, "id int, name text NOT NULL"), into(database)
    database.run(f"INSERT INTO {source['table']} VALUES (1, 'a')")
    copy(source, target)
    database.run(f"ALTER TABLE {source['table']} DROP COLUMN name", f"UPDATE {source['table']} SET id = 2")
    assert copy(source, target) == []
    assert rows(database, target["table"]) == [{"id": 1, "name": "a"}, {"id": 2, "name": None}]


def test_a_guess_in_a_receipt_of_the_first_format_is_still_widened(database):
    target = into(database, "`id` bigint, `size` bigint" if "sqlite" in database.url else "id bigint, size bigint")
    with closing(start_sink("sql", target, {"place": 0, "guesses": {"size": "int"}})) as sink:
        assert sink.write([{"id": 1, "size": 1.5}]) == []
        sink.publish(sink.stage())
    assert rows(database, target["table"]) == [{"id": 1, "size": 1.5}]


def test_a_name_that_is_too_long_is_never_cut(server):
    long, target = "how_satisfied_were_you_with_the_delivery_of_your_most_recent_order_overall", into(server)
    with pytest.raises(RunError, match=r"names of 1 to 6[34] .*Rename"):
        store("sql", target, [{"id": 1, long: 5}])
    [rejected] = store("sql", target, [{"id": 1}], [{"id": 2, long: 5}])
    assert "names of 1 to 6" in rejected.cause
    assert rows(server, target["table"]) == [{"id": 1}]


def test_sync_makes_the_table_equal_the_result(database):
    target = into(database, mode="sync", key=["id", "part"])
    first = [{"id": number, "part": "a", "name": "x"} for number in range(4)]
    second = [first[0], first[1] | {"name": "X"}, {"id": 2, "part": "a"}, first[3] | {"part": "b"}]
    for result in first, second, []:
        assert store("sql", target, result, **new_run()) == []
        assert rows(database, target["table"]) == [{"name": None} | row for row in result]


def test_sync_leaves_equal_rows_untouched(database):
    is_mysql = database.url.startswith("mysql")
    stamp = ", stamp timestamp(6) DEFAULT now(6) ON UPDATE now(6)" if is_mysql else ", stamp int DEFAULT 0"
    target = into(database, ITEMS + stamp, mode="sync", key="id")
    table, version = target["table"], "xmin::text" if database.url.startswith("postgres") else "stamp"
    if database.url.startswith("sqlite"):
        count = f"UPDATE {table} SET stamp = stamp + 1 WHERE id = new.id"
        database.run(f"CREATE TRIGGER touched AFTER UPDATE OF name ON {table} BEGIN {count}; END")
    versions = []
    for result in named("a", "b"), named("a", "c"):
        store("sql", target, result, **new_run())
        versions.append(database.run(f"SELECT {version} FROM {table} ORDER BY id"))
    assert [old == new for old, new in zip(*versions, strict=True)] == [True, False]


def test_sync_deletes_nothing_after_it_has_set_a_packet_aside_even_across_a_crash(database):
    target = into(database, ITEMS, mode="sync", key="id")
    store("sql", target, named("a", "b", "c"), **new_run())
    with closing(start_sink("sql", target)) as sink:
        assert len(sink.write([{"id": 0, "name": "z"}, {"id": None, "name": "b"}])) == 1
        receipt = sink.stage()
    with closing(start_sink("sql", target, receipt)) as sink:
        sink.publish(sink.stage())
    assert rows(database, target["table"]) == named("z", "b", "c")


CHOOSY = """
    def process(row):
        if row["name"] == "bad":
            raise ValueError("not this one")
        return row
"""


def load_names(project, target, lines, expect):
    project.write("in.csv", lines)
    project.write("brick.py", CHOOSY)
    components = {"a": {"broker": "csv", "path": "in.csv"}, "b": {"brick": "brick.py"}, "c": {"sink": "sql", **target}}
    write_solution(project, components, ["a -> b -> c"])
    return project.compose("run", "solution.json", expect=expect).stderr


def test_sync_deletes_nothing_in_a_run_whose_brick_set_a_packet_aside(project, sqlite):
    target = into(sqlite, ITEMS, mode="sync", key="id")
    store("sql", target, named("a", "b", "c"))
    load_names(project, target, "id,name\n0,z\n1,bad\n", expect=3)
    assert rows(sqlite, target["table"]) == named("z", "b", "c")
    load_names(project, target, "id,name\n0,z\n1,y\n", expect=0)
    assert rows(sqlite, target["table"]) == named("z", "y")


@pytest.mark.parametrize(
    ("mode", "lines"),
    [("replace", "id,name,zone\n5,e,EU\n"), ("replace", "id,name\n5,bad\n"), ("sync", "id,name,zone\n5,e,EU\n")],
)
def test_a_result_of_which_nothing_could_be_stored_fails_and_leaves_the_table_alone(project, sqlite, mode, lines):
    target = into(sqlite, ITEMS, mode=mode, key="id")
    store("sql", target, named("a", "b"))
    assert f"No row could be stored in {target['table']}" in load_names(project, target, lines, expect=1)
    assert rows(sqlite, target["table"]) == named("a", "b")
    load_names(project, target, "id,name\n0,z\n", expect=0)
    assert rows(sqlite, target["table"]) == named("z")


def test_an_endless_replace_keeps_the_old_rows_until_it_has_stored_one(database):
    target = into(database, ITEMS, mode="replace")
    store("sql", target, named("a"), **new_run())
    with closing(start_sink("sql", target, endless=True)) as sink:
        for packet, wanted in ({"zone": 1}, named("a")), ({"id": 1, "name": "b"}, named("", "b")):
            sink.write([packet])
            sink.publish(sink.stage())
            assert rows(database, target["table"]) == wanted


def shop(server, mode):
    customers = into(server, ITEMS, mode=mode, key="id")
    reference = f"FOREIGN KEY (customer) REFERENCES {customers['table']} (id)"
    return customers, into(server, f"id int PRIMARY KEY, customer int, note json, {reference}", mode=mode, key="id")


def test_tables_that_a_foreign_key_links_load_in_one_solution(project, server):
    customers, orders = shop(server, "replace")
    components = {
        "a": {"broker": "jsonl", "path": "orders.jsonl"}, "orders": {"sink": "sql", **orders},
        "b": {"broker": "jsonl", "path": "customers.jsonl"}, "customers": {"sink": "sql", **customers},
    }  # fmt: skip
    write_solution(project, components, ["a -> orders", "b -> customers"])
    for people, stray in (named("a", "b"), []), (named("", "", "c"), [{"id": 9, "customer": 0, "note": {"a": 1}}]):
        placed = [{"id": 5 + person["id"], "customer": person["id"], "note": None} for person in people]
        project.write("customers.jsonl", "\n".join(map(json.dumps, people)))
        project.write("orders.jsonl", "\n".join(map(json.dumps, placed + stray)))
        project.compose("run", "solution.json", expect=3 if stray else 0, env=SECRET)
        assert (rows(server, customers["table"]), rows(server, orders["table"])) == (people, placed)
    [letter] = project.jsonl("dead-letters/orders.jsonl")
    assert letter["payload"] == stray[0] and "foreign key" in letter["cause"]


@pytest.mark.parametrize("name", ["pgbouncer", "mariadb"])
def test_linked_tables_are_synced_at_once_whichever_sink_publishes_first_or_crashes(request, name):
    server = request.getfixturevalue(name)
    alike = dict(zip(("customers", "orders"), shop(server, "sync"), strict=True))
    for customer, order in (1, ["customers", "orders"]), (2, ["orders", "customers"]):
        context, receipts = {"alike": alike, **new_run()}, {}
        result = {
            "customers": [{"id": customer, "name": "a"}],
            "orders": [{"id": customer, "customer": customer, "note": None}],
        }
        first, second = (start_sink("sql", alike[name], component=name, **context) for name in order)
        with closing(first), closing(second):
            assert first.write(result[order[0]]) == second.write(result[order[1]]) == []
            assert [first.may_finish(), second.may_finish(), first.may_finish()] == [False, True, True]
            assert first.finish() == second.finish() == []
            receipts = {order[0]: first.stage(), order[1]: second.stage()}
        for name in [*order, order[0]]:
            with closing(start_sink("sql", alike[name], receipts[name], component=name, **context)) as sink:
                sink.publish(receipts[name])
            assert {name: rows(server, alike[name]["table"]) for name in alike} == result


def test_a_row_may_refer_to_a_later_one_of_its_own_table(server):
    target = into(server, "id int PRIMARY KEY, boss int")
    server.run(f"ALTER TABLE {target['table']} ADD FOREIGN KEY (boss) REFERENCES {target['table']} (id)")
    staff = [{"id": 1, "boss": 2}, {"id": 2, "boss": 3}, {"id": 3, "boss": None}, {"id": 4, "boss": 9}]
    with closing(start_sink("sql", target)) as sink:
        assert [sink.write([one]) for one in staff] == [[]] * 4 and sink.may_finish()
        assert [each.payload for each in sink.finish()] == staff[3:]
        sink.publish(sink.stage())
    assert rows(server, target["table"]) == staff[:3]
