"""What validation refuses, and what the targets make of an endpoint."""

import pytest
import yaml

from composer.check.planning import plan
from composer.deploy.docker import swarm
from composer.deploy.kubernetes import manifests as kubernetes
from composer.deploy.token import ensure_token, needs_token
from composer.errors import InvalidSolution

REPLY = {"sink": "reply"}


def planned(project, **api):
    return plan(project.solution({"api": {"broker": "endpoint", **api}, "out": REPLY}, ["api -> out"]))


def test_a_reply_needs_an_endpoint_upstream(project):
    project.write("rows.csv", "a\n1\n")
    components = {
        "api": {"broker": "endpoint"},
        "log": {"sink": "stdout"},
        "rows": {"broker": "csv", "path": "rows.csv"},
    }

    with pytest.raises(InvalidSolution, match="No endpoint leads to out, so it has no caller to answer"):
        plan(project.solution(components | {"out": REPLY}, ["api -> log", "rows -> out"]))


def test_a_service_that_takes_a_stream_cannot_answer_callers(project):
    project.write(
        "model.proto", 'syntax = "proto3"; message M { int32 n = 1; } service S { rpc f(stream M) returns (M); }'
    )
    model = {"service": "model", "proto": "model.proto"}

    with pytest.raises(InvalidSolution, match="cannot be matched to the callers"):
        plan(project.solution({"api": {"broker": "endpoint"}, "model": model, "out": REPLY}, ["api -> model -> out"]))


@pytest.mark.parametrize(
    ("api", "message"),
    [
        ({"token": "open-sesame"}, "A secret written here would be stored in the blueprint"),
        ({"token": "${TOKEN}", "public": True}, 'asks for no "token"'),
        ({"port": "${PORT:-80}"}, "cannot be a variable"),
        ({"grpc_port": 8080}, 'Port 8080 is taken by "port" of api'),
        ({"port": 8061}, "Port 8061 is taken by the members' own links"),
        ({"port": 70000}, "65535"),
        ({"route": "v1/"}, "must be a path"),
        ({"route": "/v1/all"}, "Choose another"),
        ({"cors": ["https://example.com/app"]}, "is no origin"),
        ({"content_type": "png"}, "must be a media type"),
        ({"cert_file": "solution.json"}, "TLS needs both"),
    ],
)
def test_settings_that_cannot_work_are_refused(project, api, message):
    with pytest.raises(InvalidSolution, match=message):
        planned(project, **api)


def test_a_token_is_made_only_where_none_is_named_and_lasts_until_renewed(project):
    assert not needs_token(planned(project, public=True).blueprint)
    assert not needs_token(planned(project, token="${TOKEN}").blueprint)
    home = planned(project).home
    first = ensure_token(home).read_text()
    assert ensure_token(home).read_text() == first != ensure_token(home, renew=True).read_text()


def test_exports_publish_the_ports_and_carry_the_token_as_a_secret(project):
    solution, images = planned(project, grpc_port=9000), dict.fromkeys(("api", "out", "connector"), "image")
    kubernetes.write(solution, images, project.root / "kubernetes")
    swarm.write(solution, images, project.root / "swarm")

    network = yaml.safe_load_all((project.root / "kubernetes/network.yaml").read_text())
    [service] = (it for it in network if it["metadata"]["name"] == "test-api")
    assert [port["port"] for port in service["spec"]["ports"]] == [8061, 8080, 9000]
    api = yaml.safe_load((project.root / "swarm/stack.yml").read_text())["services"]["api"]
    assert [port["published"] for port in api["ports"]] == [8080, 9000]
    assert "/composer/keys/token" in [each["target"] for each in api["secrets"]]
