import dataclasses
import importlib
import pickle
import runpy
import subprocess
import sys

import pytest

from broker_runtime.data.blueprint import Blueprint, Connection, Node
from broker_runtime.data.schema.annotations import type_of
from broker_runtime.engine.step.loading import Entry
from composer.build.codegen.stage import stage
from composer.check.plan import Part, Plan
from composer.errors import UsageError
from composer.generated import NOTICE, write_generated
from composer.spec.proto_files import message_type, read_proto


@dataclasses.dataclass
class Day:
    date: str
    high: float | None


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPOSER_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def plan(project):
    day = type_of(Day)
    nodes = [
        Node(container_name="days", kind="broker", uses="csv", gives=day),
        Node(container_name="grade", kind="brick", uses="grade.py", takes=day, gives=day),
        Node(container_name="hot-days", kind="sink", uses="jsonl"),
    ]
    connections = [Connection(source="days", target="grade"), Connection(source="grade", target="hot-days")]
    sources = {name: project.write(name, "limit = 1") for name in ("grade.py", "lib/helper.py")}
    parts = {node.name: Part(node.name) for node in nodes} | {"grade": Part("grade", Entry("grade"), sources)}
    return Plan(project.root / "solution.json", Blueprint(name="x", nodes=nodes, connections=connections), parts)


@pytest.fixture
def build(project):
    return project.root / "build"


def stamps(folder):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def test_each_component_gets_a_proto_that_stands_alone(plan, build):
    folders = stage(plan, build)
    assert folders == {name: build / name for name in ("days", "grade", "hot-days")}
    assert (build / "grade/app/lib/helper.py").read_text() == "limit = 1"
    assert [
        (rpc.path, rpc.input, rpc.output, rpc.output_stream) for rpc in read_proto(build / "days/days.proto").rpcs
    ] == [
        ("/DaysService/next", "Empty", "Day", False),
        ("/DaysService/pull", "Empty", "Day", True),
    ]
    assert "  string date = 1;\n  optional double high = 2;\n" in (build / "grade/grade.proto").read_text()


def test_the_blueprint_names_each_rpc_and_what_it_feeds(plan, build):
    stage(plan, build)
    days = plan.blueprint.node("days")
    [target] = days.operation_signature_list[0].connected_to
    assert days.proto_uri == "build/days/days.proto"
    assert (target.container_name, target.operation_signature.operation_name) == ("grade", "process")


def test_options_and_replicas_change_no_file_and_load_no_generator(plan, build):
    stage(plan, build)
    stage(plan, build)  # a copy made within the clock tick of its source is made once more
    before = stamps(build)
    grade = plan.blueprint.node("grade")
    grade.settings, grade.replicas = {"limit": 1}, 3
    code = """
import pickle, sys
from composer.build.codegen.stage import stage
stage(*pickle.load(sys.stdin.buffer))
assert not {"jinja2", "grpc_tools", "google.protobuf"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], input=pickle.dumps((plan, build)), check=True)
    assert stamps(build) == before


def test_an_edit_of_the_same_size_is_what_runs(plan, build, project):
    def limit():
        code = "import sys; sys.dont_write_bytecode = False; import grade; print(grade.limit)"
        return subprocess.check_output([sys.executable, "-c", code], cwd=stage(plan, build)["grade"] / "app")

    assert limit() == b"1\n"
    project.write("grade.py", "limit = 2")
    assert limit() == b"2\n"


def test_stale_files_go_and_those_of_others_stay(plan, build, project):
    stage(plan, build)
    notes = project.write("build/grade/notes.txt", "mine")
    write_generated(build / "hot-days/Dockerfile", f"# {NOTICE}")
    del plan.parts["grade"].sources["lib/helper.py"], plan.blueprint.nodes[-1], plan.blueprint.connections[-1]
    stage(plan, build)
    assert notes.read_text() == "mine"
    assert not (build / "grade/app/lib").exists()
    assert not (build / "hot-days").exists()


def test_what_composer_did_not_write_is_never_overwritten(plan, build, project):
    mine = project.write("build/grade/wrapper.py", "mine")
    with pytest.raises(UsageError, match="grade exists, and Composer did not write it"):
        stage(plan, build)
    with pytest.raises(UsageError, match=r"wrapper\.py exists"):
        write_generated(mine, f"# {NOTICE}")
    assert mine.read_text() == "mine"

    mine.unlink()
    stage(plan, build)
    mine = project.write("build/grade/app/new.py", "mine")
    plan.parts["grade"].sources["new.py"] = project.write("new.py", "theirs")
    with pytest.raises(UsageError, match=r"new\.py exists"):
        stage(plan, build)
    assert mine.read_text() == "mine"


def test_users_text_stays_text_in_the_wrapper(plan, build, monkeypatch):
    entry = Entry('a"\n{{ 1 }}\\', "größe😀'", ("my bricks", "."))
    plan.parts["grade"] = Part("grade", entry)
    served = []
    main = importlib.import_module("broker_runtime.main")
    monkeypatch.setattr(main, "serve", lambda *arguments, **options: served.append((*arguments, options["entry"])))
    runpy.run_path(str(stage(plan, build)["grade"] / "wrapper.py"), run_name="__main__")
    assert served == [("grade", build / "grade", entry)]


def test_a_users_message_keeps_its_numbers_and_scalars(plan, build, project):
    proto = project.write("day.proto", 'syntax = "proto3"; message Day { sint32 id = 7; repeated float highs = 3; }')
    plan.blueprint.node("grade").takes = message_type(proto, "Day")
    assert message_type(stage(plan, build)["grade"] / "grade.proto", "Day") == message_type(proto, "Day")
