import base64
import functools
import json
from http.server import SimpleHTTPRequestHandler

import pytest

from composer.build.images import store
from tests.composer.build.images.support import (
    HOST_BASE,
    NO_ENGINE,
    PASSWORD,
    USER,
    build_archive,
    one_brick,
    run,
    serving,
    write_wheel,
)

BUILD = ("build", "solution.json", *HOST_BASE, "--archive", "images.tar")
PACKAGES = "opt/composer/packages"


def pins(project):
    resolutions = json.loads((project.root / "solution.lock").read_text())["resolutions"]
    return {pin["name"]: pin for resolution in resolutions for pin in resolution["pins"]}


class PrivateIndex(SimpleHTTPRequestHandler):
    def send_head(self):
        if self.headers["Authorization"] == f"Basic {base64.b64encode(f'{USER}:{PASSWORD}'.encode()).decode()}":
            return super().send_head()
        return self.send_error(401)


@pytest.fixture
def index(tmp_path_factory, monkeypatch):
    """Its folder and host. uv asks no other index for a package that this one has."""
    served = tmp_path_factory.mktemp("index")
    with serving(functools.partial(PrivateIndex, directory=served)) as host:
        monkeypatch.setenv("UV_INDEX", f"http://{USER}:{PASSWORD}@{host}/")
        yield served, host


def test_the_lock_holds_versions_by_hash_until_it_is_updated(project, index):
    served, _ = index
    write_wheel(served / "tool", "tool", "1.0")
    one_brick(project, requirements=["tool"])
    project.compose(*BUILD)
    assert all(pin["hashes"] for pin in pins(project).values())

    write_wheel(served / "tool", "tool", "2.0")
    write_wheel(served / "extra", "extra", "1.0")
    one_brick(project, requirements=["tool", "extra"])
    assert "does not pin" in project.compose(*BUILD, "--locked", expect=2).stderr
    project.compose(*BUILD)
    assert (pins(project)["tool"]["version"], pins(project)["extra"]["version"]) == ("1.0", "1.0")

    assert b"2.0" in build_archive(project, *HOST_BASE, "--update").files("make")[f"{PACKAGES}/tool.py"]

    lock = project.root / "solution.lock"
    lock.write_text(lock.read_text().replace(pins(project)["tool"]["hashes"][0], f"sha256:{'0' * 64}"))
    assert "Hash mismatch" in project.compose(*BUILD, expect=2).stderr


@pytest.mark.parametrize(("text", "words"), [('{"composer_lock": 99}', "has format 99"), ("<<<<<<<", "is not a lock")])
def test_a_lock_that_cannot_be_read_is_refused_by_name(project, text, words):
    one_brick(project)
    project.write("solution.lock", text)
    assert f"solution.lock {words}" in project.compose(*BUILD, expect=2).stderr


def test_a_conflict_with_the_runtime_names_both_constraints(project):
    one_brick(project, requirements=["protobuf==3.12.0"])
    refusal = project.compose(*BUILD, expect=2, env=NO_ENGINE).stderr
    assert "protobuf==3.12.0" in refusal
    assert "protobuf>=3.20" in refusal


def test_a_local_project_is_built_and_follows_its_code(project):
    project.write("library/pyproject.toml", '[project]\nname = "library"\nversion = "1"\n')
    project.write("library/library.py", "ANSWER = 1")
    one_brick(project, "import library\ndef process():\n    yield library.ANSWER\n", requirements=["./library"])
    assert build_archive(project, *HOST_BASE).files("make")[f"{PACKAGES}/library.py"] == b"ANSWER = 1"

    project.write("library/library.py", "ANSWER = 2")

    assert build_archive(project, *HOST_BASE).files("make")[f"{PACKAGES}/library.py"] == b"ANSWER = 2"
    assert (project.root / "build/make/image" / PACKAGES / "library.py").read_text() == "ANSWER = 2"
    assert str(project.root) not in (project.root / "solution.lock").read_text()


def test_a_git_requirement_is_pinned_to_its_commit(project):
    project.write("library/pyproject.toml", '[project]\nname = "library"\nversion = "1"\n')
    library = project.write("library/library.py", "ANSWER = 1").parent
    git = ("git", "-C", library, "-c", "user.name=test", "-c", "user.email=test@example.test")
    for step in (["init"], ["add", "."], ["commit", "-m", "Begin"]):
        run(*git, *step)
    one_brick(project, requirements=[f"library @ git+file://{library}"])

    assert build_archive(project, *HOST_BASE).files("make")[f"{PACKAGES}/library.py"] == b"ANSWER = 1"
    assert pins(project)["library"]["source"].endswith(f"@{run(*git, 'rev-parse', 'HEAD').stdout.strip()}")


def test_the_credentials_of_a_private_index_reach_no_image_or_file(project, index):
    served, host = index
    write_wheel(served / "house-tool", "house_tool")
    direct = write_wheel(served / PASSWORD, "direct", "1.0").name
    one_brick(project, requirements=["house-tool", f"direct @ http://{USER}:${{SECRET}}@{host}/${{SECRET}}/{direct}"])

    archive = build_archive(project, *HOST_BASE, env={"SECRET": PASSWORD})

    files = archive.files("make")
    assert {f"{PACKAGES}/house_tool.py", f"{PACKAGES}/direct.py"} <= files.keys()
    ours = [path for folder in (project.root, store.folder("notes")) for path in folder.rglob("*") if path.is_file()]
    texts = {**files, "config": json.dumps(archive.config("make")).encode(), **{it: it.read_bytes() for it in ours}}
    assert not [name for name, text in texts.items() if PASSWORD.encode() in text]
    assert PASSWORD not in archive.said
