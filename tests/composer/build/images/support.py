"""Servers on loopback, small packages and solutions, and a reader of image archives, for the tests of images."""

import contextlib
import io
import json
import os
import shutil
import socket
import subprocess
import tarfile
import threading
import zipfile
from dataclasses import dataclass
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from tests.support import free_port, wait_until

HOST_BASE = ("--base-image", "host")
NO_ENGINE = {"DOCKER_HOST": "unix:///nowhere/docker.sock"}
OWN_VERSION = "1.0+test"  # no public index may hold a local version, so none can answer for a test's package
USER, PASSWORD = "ada", "open-sesame"
LOGIN = {"COMPOSER_REGISTRY_USER": USER, "COMPOSER_REGISTRY_PASSWORD": PASSWORD}
_HTPASSWD = f"{USER}:$2b$04$hiGzimwBHBtB/QLnnqIRJeJZ/FNN5hov8eJMV9DVa5kh88a6CFnf6\n"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def run(*command, check=True, env=None, **options):
    command = list(map(str, command))
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **(env or {})}, **options)
    assert not (check and done.returncode), f"{command} gave {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


@dataclass
class Registry:
    host: str
    log: Path


@contextlib.contextmanager
def serving_registry(folder, with_password=False):
    port = free_port()
    config = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(folder / "blobs")}},
        "http": {"addr": f"127.0.0.1:{port}", "relativeurls": True},
    }
    if with_password:
        (folder / "htpasswd").write_text(_HTPASSWD)
        config["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}}
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    command = ["docker-registry", "serve", folder / "config.yml"]
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            wait_until(lambda: is_listening(port), "the registry")
            yield Registry(f"127.0.0.1:{port}", folder / "log")
        finally:
            server.kill()


@pytest.fixture
def registry(tmp_path_factory, require):
    require(shutil.which("docker-registry"), "docker-registry")
    with serving_registry(tmp_path_factory.mktemp("registry")) as served:
        yield served


@pytest.fixture
def locked_registry(tmp_path_factory, require):
    require(shutil.which("docker-registry"), "docker-registry")
    with serving_registry(tmp_path_factory.mktemp("registry"), with_password=True) as served:
        yield served


@contextlib.contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def one_brick(project, code="def process():\n    yield 1\n", **keys):
    project.write("make.py", code)
    project.solution({"make": {"brick": "make.py", **keys}, "show": {"sink": "stdout"}}, ["make -> show"])


def write_wheel(folder, name, version=OWN_VERSION, tag="py3-none-any", files=None, scripts=""):
    info = f"{name}-{version}.dist-info"
    files = {
        **(files or {f"{name}.py": f"VERSION = {version!r}\ndef main(): pass\n"}),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{scripts}\n",
    }
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)
        wheel.writestr(f"{info}/RECORD", "".join(f"{member},,\n" for member in [*files, f"{info}/RECORD"]))
    return path


class Archive:
    """An OCI archive, read with nothing of Composer's."""

    def __init__(self, path):
        with tarfile.open(path) as tar:
            self._entries = {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}
        self.digests = {
            entry["annotations"]["org.opencontainers.image.ref.name"].split("/")[-1].split(":")[0]: entry["digest"]
            for entry in json.loads(self._entries["index.json"])["manifests"]
        }

    def blob(self, digest):
        return self._entries["blobs/" + digest.replace(":", "/")]

    def manifest(self, component, architecture=None):
        top = json.loads(self.blob(self.digests[component]))
        if architecture is None:
            return top
        [digest] = [entry["digest"] for entry in top["manifests"] if entry["platform"]["architecture"] == architecture]
        return json.loads(self.blob(digest))

    def config(self, component, architecture=None):
        return json.loads(self.blob(self.manifest(component, architecture)["config"]["digest"]))

    def layers(self, component, architecture=None):
        return [layer["digest"] for layer in self.manifest(component, architecture)["layers"]]

    def files(self, component, architecture=None):
        """Those that lie above a base of one layer."""
        found = {}
        for digest in self.layers(component, architecture)[1:]:
            with tarfile.open(fileobj=io.BytesIO(self.blob(digest))) as tar:
                found |= {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}
        return found


def build_archive(project, *options, env=None):
    """With no engine in reach."""
    path = project.root / "images.tar"
    done = project.compose("build", "solution.json", "--archive", path, *options, env={**NO_ENGINE, **(env or {})})
    archive = Archive(path)
    path.unlink()
    archive.said = done.stderr
    return archive
