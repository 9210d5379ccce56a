"""System packages and native source packages, on a real Debian base."""

import os
import shutil
import subprocess

import pytest

from tests.composer.build.images.support import run

BASE = "localhost/composer-test/debian:1"
UNNEEDED = [f"/usr/share/{it}/*" for it in ("doc", "locale", "zoneinfo")]
UNNEEDED += ["*/gconv/*", "*/libc.a", "*/libstdc++.a"]
UNNEEDED += ["*/lib?san.*", "*/cc1plus", "*/lto1", "*-lto-dump*", "/usr/include/c++/*"]
BRICK = """
    import ctypes, importlib.util, subprocess

    def process():
        native = ctypes.CDLL(importlib.util.find_spec("native").origin)
        yield {"native": native.answer(), "jq": subprocess.check_output(["jq", "-n", "6 * 7"], text=True)}
"""


@pytest.fixture
def debian(engine, require):
    """With this machine's package sources and certificates."""
    require(shutil.which("mmdebstrap") and os.getuid() == 0, "root and mmdebstrap")
    hooks = [
        "copy-in /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs",
        "echo '[global]\ncert = /etc/ssl/certs/ca-certificates.crt' > $1/etc/pip.conf",
    ]
    main = ("Identifier: Packages", "Release: bookworm")
    sources = run("apt-get", "indextargets", "--format", "deb $(REPO_URI) $(RELEASE) main", *main).stdout
    make = ["mmdebstrap", "--quiet", "--variant=apt", "--include=python3-pip", "bookworm", "-"]
    make += [f"--dpkgopt={option}" for option in ("force-unsafe-io", *(f"path-exclude={it}" for it in UNNEEDED))]
    make += [*(f"--customize-hook={hook}" for hook in hooks), *sorted(set(sources.splitlines()))]
    with subprocess.Popen(make, stdout=subprocess.PIPE) as tar:
        run("docker", "import", "--change", "ENV PATH=/usr/sbin:/usr/bin", "-", BASE, stdin=tar.stdout)
    yield BASE
    run("docker", "rmi", BASE)


@pytest.mark.timeout(450)
def test_system_packages_and_native_source_run_on_a_base_that_only_the_engine_has(project, containers, debian):
    project.write("native/native.c", "int answer(void) { return 42; }")
    setup = (
        "from setuptools import *\nsetup(name='native', version='1', ext_modules=[Extension('native', ['native.c'])])"
    )
    project.write("native/setup.py", setup)
    project.write("make.py", BRICK)
    make = {"brick": "make.py", "requirements": ["./native"], "system_packages": ["jq"], "base_image": debian}
    project.solution({"make": make, "keep": {"sink": "jsonl", "path": "out/made.jsonl"}}, ["make -> keep"])

    containers.compose_up(timeout=280)

    assert project.jsonl("out/made.jsonl") == [{"native": 42, "jq": "42\n"}]
    assert "Installing" not in containers.build().stderr
    assert "apt-get install -y --no-install-recommends jq" in (project.root / "build/make/Dockerfile").read_text()
    has_compiler = run("docker", "run", "--rm", containers.images()["make"], "sh", "-c", "command -v gcc", check=False)
    assert has_compiler.returncode
