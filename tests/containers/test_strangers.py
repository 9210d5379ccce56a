"""A plain client with the solution's certificate is served; any other is refused by every member."""

import json
import subprocess
import sys

import grpc
import pytest

from composer.deploy.keys import ensure_keys
from tests.broker_runtime.engine.recovery.chaos import status_of
from tests.containers.weather import GRADE, write_weather
from tests.support import wait_until

CLIENT = """
    import importlib, json, sys, grpc

    messages, stubs = (importlib.import_module(sys.argv[1] + ending) for ending in ("_pb2", "_pb2_grpc"))

    keys = [open(f".composer/solution.json/keys/client/{name}.pem", "rb").read() for name in ("ca", "key", "cert")]
    options = [("grpc.ssl_target_name_override", "member.composer"), ("grpc.enable_http_proxy", 0)]
    channel = grpc.secure_channel(sys.argv[2], grpc.ssl_channel_credentials(*keys), options)
    if sys.argv[1] == "grade":
        answer, call = stubs.GradeServiceStub(channel).process.with_call(messages.Day(date="x", high=31, weather="sun"))
        print(json.dumps([answer.high, dict(call.trailing_metadata())["composer-port"]]))
    else:
        print(json.dumps([day.date for day in stubs.DaysServiceStub(channel).pull(messages.Empty())]))
"""


def test_only_the_solutions_own_certificate_is_let_in(project, containers, tmp_path_factory):
    stalling = GRADE.replace(
        "        return (", "        while day.date == 'd0': __import__('time').sleep(1)\n        return ("
    )
    write_weather(project, grade=stalling)
    containers.build()
    containers.start()
    wait_until(lambda: (status := status_of(project)) and status["members"]["grade"]["beat"]["busy_for"])
    addresses = {
        member: next(iter(container.attrs["NetworkSettings"]["Networks"].values()))["IPAddress"] + ":8061"
        for member, container in containers.all().items()
    }

    def python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=project.root)

    def call(name):
        python("-m", "grpc_tools.protoc", f"-Ibuild/{name}", "--python_out=.", "--grpc_python_out=.", f"{name}.proto")
        project.write("client.py", CLIENT)
        return json.loads(python("client.py", name, addresses[name]))

    assert call("grade") == [31, "hot"]
    assert call("days") == [f"d{n}" for n in range(500)]
    check = containers["grade"].attrs["Config"]["Healthcheck"]["Test"][1:]
    assert containers["grade"].exec_run(check).exit_code == 0

    authority = (project.root / ".composer/solution.json/keys/client/ca.pem").read_bytes()
    other = ensure_keys(tmp_path_factory.mktemp("other")).client
    strangers = [[authority], [authority, (other / "key.pem").read_bytes(), (other / "cert.pem").read_bytes()], None]
    options = [("grpc.ssl_target_name_override", "member.composer"), ("grpc.enable_http_proxy", 0)]
    for address in addresses.values():
        for keys in strangers:
            credentials = keys and grpc.ssl_channel_credentials(*keys)
            channel = (
                grpc.secure_channel(address, credentials, options) if keys else grpc.insecure_channel(address, options)
            )
            with channel, pytest.raises(grpc.RpcError) as refusal:
                channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=30)
            assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE
