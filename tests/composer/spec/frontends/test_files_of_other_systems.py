"""Files as Pyleus, Graphene and Punch really have them."""

import pytest

from composer.check.books import check_book
from composer.check.planning import plan
from composer.errors import InvalidSolution
from composer.workflows.convert import convert


def test_pyleus_modules_with_hyphens(project):
    project.write("my-flow/__init__.py", "")
    code = (
        "from pyleus.storm import {0}\nclass It({0}):\n    OUTPUT_FIELDS = ['n']\nif __name__ == '__main__': It().run()"
    )
    project.write("my-flow/one-spout.py", code.format("Spout"))
    project.write("my-flow/drop-bolt.py", code.format("SimpleBolt"))
    topology = """
        name: hyphens
        topology:
          - spout: {name: one, module: my-flow.one-spout}
          - bolt: {name: drop, module: my-flow.drop-bolt, groupings: [{shuffle_grouping: one}]}
    """

    planned = plan(project.write("pyleus_topology.yaml", topology))

    assert [(node.name, node.dialect) for node in planned.blueprint.nodes] == [("one", "pyleus"), ("drop", "pyleus")]


def test_a_graphene_model_with_no_connection_is_named(project):
    def model(name, *targets):
        project.write(
            f"microservice/{name}.proto",
            f'syntax = "proto3"; message M {{}} service S {{ rpc {name}(M) returns (M); }}',
        )
        connected = [{"container_name": it, "operation_signature": {"operation_name": it}} for it in targets]
        operation = {"operation_signature": {"operation_name": name}, "connected_to": connected}
        return {"container_name": name, "image": f"{name}:1", "operation_signature_list": [operation]}

    nodes = [model("feed", "learn"), model("learn"), model("guess") | {"operation_signature_list": []}]

    _, (notice,) = convert(project.write("blueprint.json", {"nodes": nodes}), project.root / "made")

    assert "guess has no connection, so it is left out" in notice


def test_punchs_spark_jobs_are_not_taken_for_missing_programs(project):
    project.write("job.yaml", "runtime: spark")
    project.write("plan.yaml", "name: rollup")
    channel = """
        applications:
          - {name: job, runtime: shiva, command: punchline, args: [--punchline, job.yaml, --runtime, spark]}
          - {name: rollup, runtime: shiva, command: plan, args: [--plan, plan.yaml, --runtime, spark]}
    """
    with pytest.raises(InvalidSolution) as refusal:
        check_book(project.write("channel_structure.yaml", channel))

    assert "a Spark punchline" in str(refusal.value) and "a Punch plan on Spark" in str(refusal.value)
    assert "PATH" not in str(refusal.value)
