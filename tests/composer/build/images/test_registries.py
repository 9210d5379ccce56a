import base64
import http.client
import json
import os
import re
from collections import Counter
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

import pytest

from composer.build.images import registry as sessions
from composer.build.images.image import Image
from composer.build.images.layers import write_layer
from composer.build.images.pull import Repository
from composer.build.images.push import Pusher
from composer.build.images.reference import Reference
from composer.build.images.registry import RegistryError
from tests.composer.build.images.support import HOST_BASE, LOGIN, PASSWORD, USER, one_brick, serving
from tests.support import free_port

BASIC = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


@pytest.fixture(autouse=True)
def docker_config(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setattr(sessions, "PAUSES", (0, 0, 0, 0))
    (tmp_path / "config.json").write_text("{}")
    return lambda config: (tmp_path / "config.json").write_text(json.dumps(config))


def images():
    shared = write_layer("shared", {"shared": bytes(range(256)) * 100})
    return {
        f"team/{name}": [Image("amd64", {}, (shared, write_layer(name, {name: b"own"}))).compressed()] for name in "abc"
    }


def assert_arrived(host, pushed):
    for repository, [image] in images().items():
        fetched = Repository(Reference(host, repository)).image(pushed.digests[repository], "amd64")
        assert [layer.blob for layer in fetched.layers] == [layer.blob for layer in image.layers]


def test_a_layer_is_uploaded_once_and_mounted_elsewhere(registry):
    pushed = Pusher(registry.host).push(images(), ["v1"])

    assert_arrived(registry.host, pushed)
    assert Repository(Reference(registry.host, "team/a", "v1")).digest() == pushed.digests["team/a"]
    uploads = Counter(re.findall(r'"PUT \S+/uploads/\S+digest=(\S+)', registry.log.read_text()))
    assert list(uploads.values()) == [1] * 7
    assert Pusher(registry.host).push(images(), []).uploaded == 0


def test_credentials_come_from_dockers_file(locked_registry, docker_config):
    with pytest.raises(RegistryError, match=rf"wants credentials .* `docker login {locked_registry.host}`"):
        Pusher(locked_registry.host).check("team/a")

    docker_config({"auths": {locked_registry.host: {"auth": BASIC}}})
    assert_arrived(locked_registry.host, Pusher(locked_registry.host).push(images(), []))


def test_credentials_come_from_a_helper(locked_registry, docker_config, tmp_path, monkeypatch):
    helper = tmp_path / "docker-credential-test"
    helper.write_text(f"#!/bin/sh\necho '{json.dumps({'Username': USER, 'Secret': PASSWORD})}'\n")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    docker_config({"credHelpers": {locked_registry.host: "test"}})

    assert_arrived(locked_registry.host, Pusher(locked_registry.host).push(images(), []))


def token_gate(upstream, faults):
    """Stands before a real registry, wants a token for the right scope, and fails as often as `faults` says."""

    class Gate(BaseHTTPRequestHandler):
        def handle_one(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            url, given = urlsplit(self.path), self.headers.get("Authorization", "")
            query = parse_qs(url.query or body.decode("latin-1"))
            if url.path == "/token":
                known = given == f"Basic {BASIC}" or query.get("refresh_token") == [PASSWORD]
                return self.answer(200 if known else 401, body=json.dumps({"token": " ".join(query["scope"])}).encode())
            repositories = [*re.findall(r"/v2/(.+)/(?:blobs|manifests)/", url.path), *query.get("from", ())]
            if not given.startswith("Bearer ") or not all(f"repository:{it}:pull" in given for it in repositories):
                realm = f"http://{self.headers['Host']}/token"
                return self.answer(401, {"WWW-Authenticate": f'Bearer realm="{realm}",service="test"'})
            if faults.get(self.command):
                faults[self.command] -= 1
                return self.answer(503) if faults[self.command] % 2 else None
            connection = http.client.HTTPConnection(upstream)
            connection.request(self.command, self.path, body, dict(self.headers))
            response = connection.getresponse()
            self.answer(response.status, dict(response.headers), response.read())
            connection.close()

        def answer(self, status, headers=None, body=b""):
            self.send_response(status)
            for name, value in (headers or {}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_HEAD = do_POST = do_PUT = handle_one

    return Gate


@pytest.mark.parametrize("login", [{"auth": BASIC}, {"identitytoken": PASSWORD}])
def test_tokens_are_fetched_and_faults_are_retried(registry, docker_config, login):
    faults = {"HEAD": 2, "POST": 2, "PUT": 2, "GET": 2}
    with serving(token_gate(registry.host, faults)) as host:
        docker_config({"auths": {host: login}})
        assert_arrived(host, Pusher(host).push(images(), []))
    assert not any(count > 0 for count in faults.values())


def test_push_names_the_cause_before_it_builds(project, locked_registry):
    one_brick(project)

    def push(place, expect, **env):
        return project.compose("push", "solution.json", *HOST_BASE, "--registry", place, expect=expect, env=env).stderr

    refused = push(locked_registry.host, 1, **{**LOGIN, "COMPOSER_REGISTRY_PASSWORD": "hush"})
    assert "refused the credentials" in refused
    assert "hush" not in refused
    assert "cannot be reached: Connection refused" in push(f"127.0.0.1:{free_port()}", 1)
    assert not (project.root / "solution.lock").exists()


@pytest.mark.parametrize("place", ["team", "team/project"])
def test_a_registry_without_a_host_is_not_taken_for_docker_hub(place):
    from composer.errors import UsageError
    from composer.workflows.push import place_in

    with pytest.raises(UsageError, match="names no host"):
        place_in(place, "image")
