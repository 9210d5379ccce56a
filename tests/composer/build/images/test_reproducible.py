import json
import os
import shutil

from tests.composer.build.images.support import (
    HOST_BASE,
    NO_ENGINE,
    OWN_VERSION,
    build_archive,
    one_brick,
    run,
    write_wheel,
)
from tests.conftest import Project

CODE = "import tool\n\nNAMES = {'b', 'a', 'c'}\n\ndef process():\n    yield 'a' in {'x', 'y', 'z'}\n"


def test_the_same_sources_give_the_same_digests_anywhere_and_an_edit_changes_one_layer(tmp_path):
    first, second = Project(tmp_path / "one"), Project(tmp_path / "another" / "deeper folder")
    write_wheel(first.root / "wheels", "tool", scripts="tool = tool:main")
    one_brick(first, CODE, requirements=["-f wheels", f"tool=={OWN_VERSION}"])
    shutil.copytree(first.root, second.root)
    for path in second.root.rglob("*"):
        os.utime(path, (1e9, 1e9))
        path.chmod(path.stat().st_mode & 0o700)

    def empty_caches(name):
        return {"COMPOSER_CACHE": str(tmp_path / name / "composer"), "UV_CACHE_DIR": str(tmp_path / name / "uv")}

    before = build_archive(first, *HOST_BASE, env=empty_caches("a"))
    umask = os.umask(0o077)
    try:
        elsewhere = build_archive(second, *HOST_BASE, env=empty_caches("b") | {"TZ": "Asia/Tokyo"})
    finally:
        os.umask(umask)

    assert elsewhere.digests == before.digests
    assert (first.root / "solution.lock").read_text() == (second.root / "solution.lock").read_text()
    files = before.files("make")
    assert files["opt/composer/packages/bin/tool"].startswith(b"#!/usr/bin/env python3\n")
    assert any(name.startswith("opt/composer/component/app/__pycache__/make.") for name in files)
    assert not [name for name, text in files.items() if bytes(tmp_path) in text]

    first.write("make.py", CODE.replace("'z'", "'w'"))
    shutil.rmtree(tmp_path / "a" / "uv")
    after = build_archive(first, *HOST_BASE, env=empty_caches("a") | {"UV_OFFLINE": "1"})

    assert [name for name in before.digests if before.digests[name] != after.digests[name]] == ["make"]
    assert before.layers("make")[:-1] == after.layers("make")[:-1]


def test_the_runtime_and_its_dependencies_add_under_35_mb(project):
    one_brick(project)
    archive = build_archive(project, *HOST_BASE, "--label", "team=a=b")

    assert sum(map(len, archive.files("make").values())) < 35e6
    settings = archive.config("make")["config"]
    assert settings["User"] == "10001:10001"
    assert settings["Labels"]["org.opencontainers.image.title"] == "test/make"
    assert settings["Labels"]["team"] == "a=b"


def test_skopeo_reads_the_archive(project, require):
    require(shutil.which("skopeo"), "skopeo")
    one_brick(project)
    name = project.compose("build", "solution.json", *HOST_BASE, "--archive", "all.tar", env=NO_ENGINE).stdout.split()[
        1
    ]

    seen = json.loads(run("skopeo", "inspect", f"oci-archive:all.tar:{name}", cwd=project.root).stdout)

    assert seen["Labels"]["org.opencontainers.image.title"] == "test/make"


def test_baked_files_come_along_but_no_secret_or_unrelated_data(project):
    key = "-----BEGIN OPENSSH PRIVATE KEY-----\nhush\n"
    for name in (".env", "model/.env", "model/.git/config", "model/server.key", "data/unrelated.csv"):
        project.write(name, "hush")
    project.write("model/notes.txt", key)
    project.write("model/weights.bin", b"weights")
    one_brick(project, "def process(model):\n    yield 1\n", files={"model": "model"}, bake_files=True)

    files = build_archive(project, *HOST_BASE).files("make")

    assert {name: text for name, text in files.items() if name.startswith("data/")} == {
        "data/make/model/model/weights.bin": b"weights"
    }
    assert not [name for name, text in files.items() if b"hush\n" in text or text == b"hush"]
    assert "/data/make" not in (project.root / "docker-compose.yml").read_text()


def test_the_users_own_files_are_never_overwritten(project):
    one_brick(project)
    for name in ("docker-compose.yml", "blueprint.json", "solution.lock", "images.tar"):
        mine = project.write(name, "mine")
        done = project.compose("build", "solution.json", *HOST_BASE, "--archive", "images.tar", expect=2)
        assert name in done.stderr
        assert mine.read_text() == "mine"
        mine.unlink()


def test_with_no_engine_build_says_what_to_do(project):
    one_brick(project)
    done = project.compose("build", "solution.json", *HOST_BASE, expect=1, env=NO_ENGINE)
    assert "No Docker engine answers" in done.stderr
    assert "--archive" in done.stderr
