import json
import shutil
import zipfile

import pytest

from composer.check.planning import plan
from composer.deploy.description.models import models_of
from composer.errors import InvalidSolution, UsageError
from composer.workflows.convert import convert
from tests.broker_runtime.serving.models.estate import HERE, HOUSES, serving

SUDOKU = "graphene/ai4eu+generic-parallel-orchestrator/sample"
LACKING = {
    "acumos/acumos+openstack-client/blueprint2.json": ["Adder1", "Multiplier1"],
    "acumos/acumos+acumos-azure-client/blueprint2.json": ["Adder1", "Multiplier1"],
    "acumos/acumos+kubernetes-client/blueprint.json": ["CPM21"],
    "graphene/ai4eu+generic-serial-orchestrator/orchestrator_client/blueprint.json": ["csvdatabroker1", "houseprice1"],
}


def converted(file, folder):
    written, notices = convert(file, folder)
    return json.loads(written.read_text()), "\n".join(notices)


def test_every_sample_blueprint_converts_or_is_told_what_it_lacks(samples, tmp_path):
    found = {str(file.relative_to(samples)) for file in samples.rglob("blueprint*.json")}
    assert found == {*LACKING, f"{SUDOKU}/blueprint.json"}
    for file, nodes in LACKING.items():
        with pytest.raises(InvalidSolution) as raised:
            convert(samples / file, tmp_path)
        for mistake, node in zip(raised.value.mistakes, nodes, strict=True):
            assert mistake.message.startswith(f"{node} lacks its .proto file")
            assert f"microservice/{node}.proto" in mistake.message
    assert not list(tmp_path.iterdir())


def test_a_zip_with_several_operations_to_a_container(samples, tmp_path):
    archive = shutil.make_archive(tmp_path / "solution", "zip", samples / SUDOKU)
    solution, _ = converted(tmp_path / archive, tmp_path / "out")
    assert len(solution["components"]) == 6
    assert solution["components"]["sudoku-gui-stream1-processEvaluationResult"] == {
        "service": "cicd.ai4eu-dev.eu:7444/tutorials/sudoku:gui-1.5",
        "proto": "protos/sudoku-gui-stream1.proto",
        "rpc": "processEvaluationResult",
        "container": "sudoku-gui-stream1",
    }
    assert [len(model.callers) for model in models_of(plan(tmp_path / "out/solution.json").blueprint)] == [2, 3, 1]


def test_the_sample_broker_map_fits_a_model_with_its_messages(samples, project):
    (project.root / "blueprint.json").symlink_to(samples / "acumos/acumos+kubernetes-client/blueprint.json")
    project.write(
        "cpm2-1.proto",
        """
        syntax = "proto3";
        message XYZ { repeated string row_1 = 1; repeated string row_2 = 2; }
        message DataFrameRow { string sepal_len = 1; int32 sepal_wid = 2; XYZ petal_len = 3; string petal_wid = 4; }
        message MyFrameRow { repeated int64 row_1 = 1; repeated string row_2 = 2; }
        message DataFrame234 { repeated DataFrameRow rows = 1; repeated MyFrameRow myRow = 2; }
        message Prediction { repeated int64 myRow = 1; }
        service Model { rpc transform(DataFrame234) returns (Prediction); }
        """,
    )
    solution, notices = converted(project.root / "blueprint.json", project.root / "out")
    assert solution["components"]["CSVDataBroker"]["mapping"] == {
        "1.2": 1, "1.1": 2, "1.3.1": 3, "1.4": 4, "1.3.2": 5, "2.1": 6, "2.2": 7,
    }  # fmt: skip
    assert "speak protobuf over HTTP" in notices and "Put the data at data/book2.csv" in notices
    project.write("out/data/book2.csv", "a,b,c,d,e,f,g\n1,x,p,y,q,2,r\n")
    shown = project.compose("inspect", "out/solution.json", "CSVDataBroker").stdout
    row = {"sepal_len": "x", "sepal_wid": 1, "petal_len": {"row_1": ["p"], "row_2": ["q"]}, "petal_wid": "y"}
    assert json.dumps({"rows": [row], "myRow": [{"row_1": [2], "row_2": ["r"]}]}) in shown


def node(name, operation, *targets, kind="MLModel", **more):
    connected = [{"container_name": to, "operation_signature": {"operation_name": rpc}} for to, rpc in targets]
    operations = [{"operation_signature": {"operation_name": operation}, "connected_to": connected}]
    image = f"https://registry.example/{name}:1"
    return {"container_name": name, "node_type": kind, "image": image, "operation_signature_list": operations, **more}


def column(name, tag):
    return {"input_field": {"name": name, "checked": "YES" if tag else "NO", "mapped_to_field": tag or "null"}}


def test_a_zip_is_told_which_protos_it_lacks_and_converts_with_them(project):
    both = node("both", "all", ("price", "predict"))
    both["operation_signature_list"] += node("both", "quote")["operation_signature_list"]
    project.write("theirs/blueprint.json", {"nodes": [both, node("price", "predict", ("both", "quote"))]})
    with pytest.raises(InvalidSolution) as raised:
        convert(project.root / "theirs/blueprint.json", project.root / "out")
    assert [it.message.partition(" lacks its .proto file")[0] for it in raised.value.mistakes] == ["both", "price"]
    assert not (project.root / "out").exists()

    for name in ("both", "price"):
        project.write(f"theirs/microservice/{name}.proto", (HERE / "model.proto").read_bytes())
    archive = shutil.make_archive(project.root / "solution", "zip", project.root / "theirs")
    solution, _ = converted(project.root / archive, project.root / "out")
    shared = [keys["rpc"] for keys in solution["components"].values() if keys.get("container") == "both"]
    assert shared == ["all", "quote"]


def test_a_converted_pipeline_runs_with_columns_by_position_and_fields_by_tag(project):
    proto = (HERE / "model.proto").read_text()
    broker_map = {
        "data_broker_type": "csv",
        "local_system_data_file_path": "C:\\data\\houses.csv",
        "first_row": "contains_data",
        "csv_file_field_separator": ";",
        "protobufFile": proto,
        "map_inputs": [column("C1", "2"), column("C2", ""), column("C3", "1")],
    }
    nodes = [
        node("rows", "pullData", ("first", "range"), kind="DataBroker", data_broker_map=broker_map),
        node("first", "range", ("Splitter1", "split")),
        node(
            "Splitter1", "split", ("second", "predict"), kind="Splitter", splitter_map={"splitter_type": "Copy-based"}
        ),
        node("second", "predict"),
    ]
    project.write("theirs/blueprint.json", {"name": "two steps", "nodes": nodes})
    project.write("theirs/microservice/second.proto", proto)
    project.compose("convert", "theirs/blueprint.json")
    solution = json.loads((project.root / "two-steps/solution.json").read_text())
    assert {"from": "first", "to": "second", "mapping": {"area": "price"}} in solution["connections"]
    assert solution["components"]["first"]["service"] == "registry.example/first:1"
    project.write("two-steps/data/houses.csv", "".join(f"7;x;{n}\n" for n in HOUSES))
    with serving(project) as model:
        for name in ("first", "second"):
            solution["components"][name]["address"] = model["address"]
        project.compose("run", project.write("two-steps/solution.json", solution))
    expected = [{"id": n, "price": 10.0 * price} for n in HOUSES for price in range(n % 3)]
    assert project.jsonl("two-steps/out/second.jsonl") == expected


def test_a_database_password_is_not_copied(project):
    broker_map = {
        "data_broker_type": "sql",
        "target_system_url": "jdbc:mysql://db.example:3306/estate?useSSL=false",
        "table_name": "houses",
        "user_id": "ann",
        "password": "hunter22",
        "map_inputs": [column("id", "1"), column("m2", "2")],
    }
    nodes = [node("rows", "pullData", ("m", "record"), kind="DataBroker", data_broker_map=broker_map)]
    project.write("m.proto", (HERE / "model.proto").read_bytes())
    file = project.write("blueprint.json", {"nodes": [*nodes, node("m", "record"), node("f", "", kind="SharedFolder")]})
    solution, notices = converted(file, project.root / "out")
    assert solution["components"]["rows"]["url"] == "mysql://ann:${DATABASE_PASSWORD}@db.example:3306/estate"
    assert solution["components"]["m"]["shared_folder"] == "shared"
    assert "hunter22" not in json.dumps(solution) + notices
    assert list(plan(project.root / "out/solution.json").parts) == ["rows", "m"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"nodes": [{"image": "x"}]}, "missing required field `container_name`"),
        ({"nodes": [], "relations": []}, "the Design Studio's own document"),
        ({"nodes": []}, "has no model"),
        ({"nodes": [node("m", "predict", ("gone", "x"))]}, "Its receiver gone.x is not in the blueprint."),
        ({"nodes": [node("m", "predikt")]}, 'm.proto has no rpc "predikt". Did you mean "predict"?'),
        ({"nodes": [node("m", "next", ("c", "go")), node("c", "go", kind="Collator")]}, "c cannot be converted"),
        ({"components": {}}, "is no Titan flow, Pyleus topology"),
    ],
)
def test_a_blueprint_that_cannot_be_converted_is_told_why(project, content, message):
    project.write("m.proto", (HERE / "model.proto").read_bytes())
    with pytest.raises(UsageError) as raised:
        convert(project.write("blueprint.json", content), project.root / "out")
    assert message in str(raised.value)


def test_archives_that_are_no_solution(project):
    with pytest.raises(UsageError, match="cannot be read as a zip archive"):
        convert(project.write("broken.zip", "text"), None)
    with zipfile.ZipFile(project.root / "empty.zip", "w") as archive:
        archive.writestr("readme.txt", "")
    with pytest.raises(UsageError, match=r"holds no blueprint\.json"):
        convert(project.root / "empty.zip", None)
