"""Served models in containers."""

import json
import shutil
import subprocess

from tests.broker_runtime.serving.endpoint.calling import Caller, lines_of
from tests.broker_runtime.serving.endpoint.test_models import LOOK, callers
from tests.conftest import REPOSITORY
from tests.containers.conftest import containers, engine  # noqa: F401
from tests.support import free_port, wait_until


def test_the_served_model_answers_in_containers(project, containers, require):  # noqa: F811
    grpcurl = require(shutil.which("grpcurl"), "grpcurl", x86_only=True)
    shutil.copytree(REPOSITORY / "examples/served-model", project.root, dirs_exist_ok=True)
    solution, port, grpc_port = json.loads((project.root / "solution.json").read_text()), free_port(), free_port()
    solution["components"]["api"] |= {"port": port, "grpc_port": grpc_port}
    project.write("solution.json", solution)

    containers.compose_up("--detach")
    call = Caller(port, project.compose("token", "solution.json").stdout.strip())
    wait_until(call.is_up, seconds=240)

    customer = {"id": "c7", "months": 3, "tickets": 2}
    assert call(customer) == (200, {"id": "c7", "churn": 0.538})
    assert Caller(port, "")(customer).status == 401
    unusual = [{"plan": "trial"}, {"months": "many"}, {"months": -5}]
    assert [call(customer | change).status for change in unusual] == [204, 422, 500]
    command = [grpcurl, "-plaintext", "-H", f"authorization: Bearer {call.token}", "-d", json.dumps(customer)]
    assert (
        json.loads(subprocess.check_output([*command, f"127.0.0.1:{grpc_port}", "ApiService/process"]))["churn"]
        == 0.538
    )
    wait_until(lambda: len(lines_of(project, "out/scores.jsonl")) == 2)
    written = [(project.root / name).read_text() for name in ("blueprint.json", "docker-compose.yml")]
    assert call.token not in "".join(
        [*written, containers.logs(), *(str(it.attrs) for it in containers.all().values())]
    )


def test_compose_up_replaces_a_brick_with_no_failed_request_and_keeps_it_if_the_new_one_fails(project, containers):  # noqa: F811
    def up(code, **options):
        project.write("look.py", code)
        return containers.compose_up("--detach", **options).stderr

    endpoint = {"broker": "endpoint", "port": (port := free_port()), "public": True, "timeout": 200, "replicas": 2}
    project.solution({"api": endpoint, "look": {"brick": "look.py"}, "out": {"sink": "reply"}}, ["api -> look -> out"])
    up(LOOK)
    wait_until((call := Caller(port, "")).is_up, seconds=240)
    wait_until(lambda: json.loads(project.compose("status", "solution.json", "--json").stdout)["phase"] == "running")
    with callers(port, "/"):
        broken = LOOK + "\n    import os\n    assert not os.environ.get('COMPOSER_COHORT'), 'no weights'"
        assert "no weights" in up(broken, expect=1)
        assert call({}).body["version"] == 0
        assert "is serving" in up(LOOK.replace("= 0", "= 1").replace('= b""', '= b""\n        top: int = 1'))
        assert (call({}).body["version"], call({"top": "x"}).status) == (1, 422)
        containers.crash("look")
        assert call({}).body["version"] == 1
    assert len(containers.all()) == 5
