"""What hosted registries and other engines do, imitated in front of a real registry on loopback."""

import http.client
import os
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from broker_runtime.system.compression import compressed
from composer.build.images import base as bases
from composer.build.images import registry as sessions
from composer.build.images import store
from composer.build.images.image import Image
from composer.build.images.layers import adopt_layer, write_layer
from composer.build.images.libraries import missing_packages
from composer.build.images.lock import Lock
from composer.build.images.platforms import host_architecture
from composer.build.images.push import Pusher
from composer.build.images.reference import Reference
from composer.build.images.registry import RegistryError
from composer.build.images.survey import survey
from composer.deploy.keys import ensure_keys
from composer.errors import ComposerError, UsageError
from composer.selection import PUBLIC
from composer.workflows import push as pushing
from tests.composer.build.images.support import LOGIN, serving
from tests.composer.build.images.test_bases_and_platforms import PYTHON, imitation, publish
from tests.composer.build.images.test_registries import assert_arrived, docker_config, images  # noqa: F401


def before(registry, rule):
    """`rule` gives a request's status and headers, or None to let the registry answer."""

    class Front(BaseHTTPRequestHandler):
        def handle_one(self):
            status, headers = rule(self) or (None, {})
            body, answer = self.rfile.read(int(self.headers.get("Content-Length", 0))), b""
            if status is None:
                connection = http.client.HTTPConnection(registry.host)
                connection.request(self.command, self.path, body, dict(self.headers))
                response = connection.getresponse()
                status, headers, answer = response.status, dict(response.headers), response.read()
                connection.close()
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer)

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = handle_one

    return Front


def test_immutable_tags_refused_mounts_and_a_stalled_upload(registry, monkeypatch):
    monkeypatch.setattr(sessions, "_TIMEOUTS", (0.3, 300))
    tagged, large = set(), write_layer("large", {"large": os.urandom(12 << 20)})

    def rule(request):
        if request.command == "PUT" and "/manifests/" in request.path:
            return (412, {}) if request.path in tagged else tagged.add(request.path)
        if int(request.headers.get("Content-Length", 0)) > 1 << 20:
            time.sleep(0.7)
        return (403, {}) if "mount=" in request.path else None

    with serving(before(registry, rule)) as host:
        for _ in range(2):
            assert_arrived(host, Pusher(host).push(images(), ["v1"]))
        assert Pusher(host).push({"large": [Image("amd64", {}, (large,))]}, []).uploaded > 12 << 20
        with pytest.raises(RegistryError, match="answered 412"):
            Pusher(host).push({"team/a": images()["team/b"]}, ["v1"])


def test_the_early_check_lists_missing_repositories_and_sees_that_credentials_only_read(registry):
    def rule(request):
        return (
            {"missing": (404, {}), "read": (403, {})}.get(request.path.split("/")[2])
            if request.command == "POST"
            else None
        )

    with serving(before(registry, rule)) as host:
        with pytest.raises(RegistryError, match=r"Create these:\n  missing/a\n  missing/b$"):
            Pusher(host).check("missing/a", "team/a", "missing/b")
        with pytest.raises(RegistryError, match="docker login"):
            Pusher(host).check("read/a")


def test_no_code_goes_where_the_world_can_pull_it_unless_that_is_asked_for(
    registry, locked_registry, tmp_path, monkeypatch, capsys
):
    built = {"make": [imitation("arm64")]}
    job = SimpleNamespace(
        name="test", repositories={"make": "make"}, images=lambda: built, subject=SimpleNamespace(home=tmp_path)
    )
    pushing.send(job, f"{registry.host}/company")
    said = capsys.readouterr().err
    assert "without a login" in said and "run on linux/arm64" in said and "--platform linux/amd64" in said

    monkeypatch.setattr(pushing, "PUBLIC_HOSTS", (registry.host, locked_registry.host))
    with pytest.raises(UsageError, match=r"Anyone could pull ada/test-make .* or add --public"):
        pushing.send(SimpleNamespace(**vars(job) | {"images": None}), f"{registry.host}/ada")
    for name, value in LOGIN.items():
        monkeypatch.setenv(name, value)
    assert pushing.send(job, f"{locked_registry.host}/ada")
    monkeypatch.setenv(PUBLIC, "1")
    assert pushing.send(job, f"{registry.host}/ada")


def test_a_rate_limit_is_waited_for_and_never_switches_the_base(registry, tmp_path, monkeypatch):
    publish(registry, imitation(architecture := host_architecture()))
    waits, asked = [], ["7"]
    monkeypatch.setattr(sessions.time, "sleep", waits.append)

    def rule(request):
        return (429, {"Retry-After": asked.pop()}) if asked and "/manifests/" in request.path else None

    with serving(before(registry, rule)) as host:
        monkeypatch.setenv(bases.MIRROR, host)
        assert bases.Bases(Lock(tmp_path / "a.json")).find("", PYTHON, architecture).name != "host" and 7 in waits
        asked.append("3600")
        with pytest.raises(ComposerError, match=r"answered 429 .* `docker login"):
            bases.Bases(Lock(tmp_path / "b.json")).find("", PYTHON, architecture)


def test_a_missing_credential_helper_stops_only_what_needs_credentials(registry, locked_registry, docker_config):  # noqa: F811
    def challenge(request):
        return (
            (401, {"WWW-Authenticate": "Basic"})
            if request.command == "POST" and not seen and not seen.append(1)
            else None
        )

    seen = []
    docker_config({"credsStore": "uninstalled"})
    with serving(before(registry, challenge)) as host:
        Pusher(host).check("team/a")
    with pytest.raises(RegistryError, match=r"\(docker-credential-uninstalled not installed.*Install that helper"):
        Pusher(locked_registry.host).check("team/a")


@pytest.mark.parametrize("trusted_by", ["SSL_CERT_FILE", "certs.d"])
def test_authorities_add_up_and_a_client_certificate_is_shown(registry, tmp_path, monkeypatch, trusted_by):
    keys, other = ensure_keys(tmp_path / "own"), ensure_keys(tmp_path / "other")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=keys.member / "ca.pem")
    tls.load_cert_chain(keys.member / "cert.pem", keys.member / "key.pem")
    tls.verify_mode, tls.verify_flags = ssl.CERT_REQUIRED, ssl.VERIFY_DEFAULT
    with ThreadingHTTPServer(("127.0.0.1", 0), before(registry, lambda _: None)) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        host = f"localhost:{server.server_port}"
        (folder := tmp_path / "certs.d" / host).mkdir(parents=True)
        files = {
            "a.crt": other.client / "ca.pem",
            "me.cert": keys.client / "cert.pem",
            "me.key": keys.client / "key.pem",
        }
        for name, file in files.items():
            (folder / name).symlink_to(file)
        with pytest.raises(RegistryError, match=r"CERTIFICATE_VERIFY_FAILED.*/etc/docker/certs\.d"):
            Pusher(host)
        if trusted_by == "certs.d":
            (folder / "b.crt").symlink_to(keys.client / "ca.pem")
        else:
            monkeypatch.setenv(trusted_by, str(keys.client / "ca.pem"))
        Pusher(host).check("team/a")
        server.shutdown()


def test_with_the_containerd_store_an_image_built_here_goes_before_the_registrys(registry, monkeypatch):
    old, newer = publish(registry, imitation("amd64")), publish(registry, imitation("amd64", mark=b"newer"))
    name, built = f"{registry.host}/python:{PYTHON}-slim", store.digest_of(b"built here")
    for in_engine, wanted in (built, f"engine:{built}"), (old, newer):
        details = {"Id": in_engine, "RepoDigests": [f"{registry.host}/python@{in_engine}"]}
        engine = SimpleNamespace(inspect=lambda _, details=details: details)
        monkeypatch.setattr("composer.build.images.engine.find_engine", lambda engine=engine: engine)
        assert bases._look_up(name, Reference.parse(name)) == wanted


def test_a_base_in_zstd_is_read_too():
    plain = write_layer("base", {"usr/bin/apt-get": b"", "lib/ld-musl-x86_64.so.1": b""})
    layer = adopt_layer("base", plain.diff_id, store.write_blob(compressed(plain.blob.chunks(), ".zst")))
    found = survey(Image("amd64", {"Env": ["MARK=zstd"]}, (layer,)))
    assert (found.apt, found.libc) == (True, "unknown-linux-musl")


def test_a_library_that_a_wheel_needs_and_no_layer_has_is_named():
    wheel = write_layer("wheels", {"lightgbm/lib_lightgbm.so": b"\x7fELF\0libgomp.so.1\0libexpat.so.1\0"})
    bundled = write_layer("wheels", {"torch/lib/libgomp.so.1": b""})
    assert missing_packages(imitation("amd64"), [wheel]) == ["libexpat1", "libgomp1"]
    assert missing_packages(imitation("amd64"), [wheel, bundled]) == ["libexpat1"]
