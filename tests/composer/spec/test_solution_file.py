import json
from pathlib import Path

import jsonschema
import pytest

from broker_runtime.data.blueprint import Connection
from broker_runtime.engine.plugins import built_in
from composer.errors import InvalidSolution, UsageError
from composer.folders import TEMPLATES
from composer.spec.frontends import load
from composer.spec.json_schema import solution_schema
from composer.spec.reference import reference
from tests.conftest import REPOSITORY

DOCS = REPOSITORY / "docs"


def read(text):
    return load(Path("solution.yaml"), text)


def test_connections_in_both_forms():
    solution = read("""
        components: {a: {brick: a.py}}
        connections:
          - a.out -> b.hot->c.left
          - {from: a, to: c.right, grouping: {fields: [id]}, first: true}
          - {from: b, to: c, grouping: all}
    """)
    assert [link.connection for link in solution.links] == [
        Connection(source="a", source_port="out", target="b"),
        Connection(source="b", source_port="hot", target="c", target_port="left"),
        Connection(source="a", target="c", target_port="right", grouping="fields", fields=("id",), first=True),
        Connection(source="b", target="c", grouping="all"),
    ]


def test_a_number_is_read_as_spelled_where_text_is_wanted():
    solution = read("{python: 3.20, env: {RATE: 1.50, DEBUG: true}, x-own: 1, components: {a: {brick: a.py}}}")
    assert (solution.defaults.python, solution.defaults.env) == ("3.20", {"RATE": "1.50", "DEBUG": "true"})
    assert not solution.mistakes


def test_a_block_may_be_left_empty():
    solution = read("resources:\ncomponents:\n  a:\n    brick: a.py\n    options:\n      # limit: 3\n")
    assert (solution.components["a"].keys.options, solution.mistakes) == ({}, [])


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("replica: 2", 'a: "replica" is not a key of a brick. Did you mean "replicas"?'),
        ("replicas: 0", "a.replicas: Expected a whole number from 1 to 1000, or {"),
        ("replicas: '${N}'", "This key is fixed when the solution is built, so it cannot hold a variable."),
        ("live: yes", 'a.live: Expected true or false, but got "yes".'),
        ("tick: often", 'a.tick: Expected a duration, such as 2 (seconds), "500ms"'),
        ("resources: {memory: lots}", 'a.resources.memory: Expected a size, such as "512Mi"'),
        ("on_error: {retry: 1}", 'a.on_error: "retry" is not a key of "on_error". Did you mean "retries"?'),
        ("python: 3.10", 'a.python: Expected a Python version from "3.11" on, but got "3.10".'),
        ("system_packages: [git, 'a; b']", "a.system_packages[1]: Expected a Debian package"),
        ("env: {A B: c}", 'a.env: Expected a variable\'s name: letters, digits and _, but got "A B".'),
        ("env: {A: [1]}", "a.env.A: Expected text, but got [1]."),
        ("sink: csv", "a: This is both a brick and a sink."),
    ],
)
def test_a_wrong_key(keys, expected):
    (mistake,) = read(f"components: {{a: {{brick: a.py, {keys}}}}}").mistakes
    assert expected in str(mistake)


@pytest.mark.parametrize(
    ("connection", "expected"),
    [
        ("a > b", '"a > b" is not a connection.'),
        ("a -> ", '"a ->" is not a connection.'),
        ("{from: a}", 'A connection needs "to".'),
        ("{form: a, to: b}", 'Did you mean "from"?'),
        ("{from: a, to: b, grouping: shufle}", 'Did you mean "shuffle"?'),
        ("{from: a, to: b, grouping: {fields: []}}", "Expected a list (not empty), but got []."),
    ],
)
def test_a_wrong_connection(connection, expected):
    (mistake,) = read(f"components: {{a: {{brick: a.py}}}}\nconnections:\n- {connection}").mistakes
    assert (mistake.line, expected in mistake.message) == (3, True), mistake


@pytest.mark.parametrize(
    ("text", "expected"),
    [("", 'needs "components"'), ("[1]", "Expected an object"), ("{format_version: 2, new: 1}", "has format 2")],
)
def test_a_file_that_is_no_solution(text, expected):
    with pytest.raises(InvalidSolution, match=expected):
        read(text)


def test_a_missing_file_suggests_its_neighbour(project):
    project.solution({"a": {"brick": "a.py"}}, [])
    assert load(project.root).file.name == "solution.json"
    with pytest.raises(UsageError, match=r"Did you mean .*solution\.json\?"):
        load(project.root / "soluton.json")


def test_the_committed_schema_is_current():
    committed = json.loads((DOCS / "solution.schema.json").read_text())
    assert committed == solution_schema(built_in), "run: compose schema > docs/solution.schema.json"


def test_the_committed_reference_is_current():
    assert (DOCS / "reference.md").read_text() == reference(built_in), "run: compose schema --markdown"


def test_the_schema_takes_the_starter_and_refuses_typos(project):
    schema = json.loads(project.compose("schema").stdout)
    validator = jsonschema.Draft202012Validator(schema)
    validator.check_schema(schema)
    starter = json.loads((TEMPLATES / "starter/solution.json").read_text())
    validator.validate(starter)

    def takes(**component):
        return validator.is_valid({"$schema": "schema.json", "components": {"a": component}})

    assert takes(broker="csv", path="a.csv", skip_rows="${SKIP}", lateness="2s")
    assert not takes(broker="csv", path="a.csv", skip_rows="two")
    assert not takes(broker="csv", pth="a.csv")
    assert not takes(sink="cvs", path="a.csv")
    assert not takes(brick="a.py", option={})
