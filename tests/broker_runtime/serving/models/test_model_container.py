import json

from tests.broker_runtime.serving.models.estate import CSV, HOUSES, out, prepare
from tests.composer.build.images.support import run
from tests.containers.conftest import containers, engine  # noqa: F401

DOCKERFILE = """
    FROM {base}
    USER root
    RUN ["python3", "-c", "import shutil; [shutil.rmtree('/opt/composer/' + it) for it in ('runtime', 'component')]"]
    COPY . /model
    WORKDIR /model
    HEALTHCHECK NONE
    CMD ["python3", "model.py", "model.binpb", "[::]:8061"]
"""


def test_a_csv_broker_feeds_a_model_container_that_is_killed(project, request):
    stack = request.getfixturevalue("containers")
    prepare(project)
    image = f"localhost/test-{stack.solution_id}-model:1"
    model = {"service": image, "proto": "model.proto", "rpc": "predict", "shared_folder": "shared"}
    components = {"houses": CSV, "price": model | {"env": {"DIE_AT": "151"}}, "out": out("prices")}
    project.solution(components, ["houses -> price -> out"])
    stack.build()
    # Python and gRPC come from an image of ours, with all of our code taken out.
    project.write("model/Dockerfile", DOCKERFILE.format(base=stack.images()["price"]))
    run("docker", "build", "--network", "none", "-t", image, project.root / "model", env={"DOCKER_BUILDKIT": "0"})

    stack.compose_up()

    assert project.jsonl("out/prices.jsonl") == [{"id": n, "price": 10.0 * n} for n in HOUSES]
    container = stack["price.model"]
    assert (project.root / "shared/died").exists() and container.attrs["RestartCount"] == 1
    assert container.status == "exited"
    [network] = container.attrs["NetworkSettings"]["Networks"]
    joined = {name for name, it in stack.all().items() if network in it.attrs["NetworkSettings"]["Networks"]}
    assert joined == {"price", "price.model"}
    for name, place in [("price", image), ("houses", stack.images()["houses"])]:
        assert json.loads((project.root / f"build/{name}/TGIF.json").read_text())["artifacts"][0]["uri"] == place
