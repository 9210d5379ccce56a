"""The sql broker and sink as the runner drives them."""

import json
import uuid
from contextlib import closing

from broker_runtime.mapping import as_rows
from tests.broker_runtime.builtin.sinks.support import make, read_all, start_sink
from tests.broker_runtime.builtin.sql.servers import PASSWORD

SECRET = {"PASSWORD": PASSWORD}


def rows(database, table, order="id"):
    return read_all("sql", {"url": database.url, "query": f"SELECT * FROM {table} ORDER BY {order}"})


def into(database, columns=None, **settings):
    return {"url": database.url, "table": database.new_table(columns), **settings}


def new_run():
    return {"run_id": uuid.uuid4().hex}


def write_solution(project, components, connections):
    """Run it with `env=SECRET`."""
    project.solution(json.loads(json.dumps(components).replace(PASSWORD, "${PASSWORD}")), connections)


def run_copy(project, source, target, expect=0):
    write_solution(project, {"a": {"broker": "sql", **source}, "b": {"sink": "sql", **target}}, ["a -> b"])
    return project.compose("run", "solution.json", expect=expect, env=SECRET)


def copy(source, target, form="native", sink="sql", broker="sql"):
    """One whole run of a broker into a sink. Returns what either has set aside."""
    with closing(make("broker", broker, source, form=form)) as reader:
        chunks = list(reader.read(None))
    rejected, declared = [], None
    with closing(start_sink(sink, target, **new_run())) as opened:
        for chunk in chunks:
            if chunk.type not in (None, declared):
                opened.declare(declared := chunk.type)
            taken = opened.write_columns(chunk.packets) if chunk.packets else []
            rejected += chunk.rejected + (opened.write(as_rows(chunk.packets)) if taken is None else taken)
        opened.publish(opened.stage())
    return rejected
