import io
import os
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from composer.build.images import cache, store
from composer.build.images.layers import Folder, Symlink, compressed, tar_stream, write_layer
from composer.build.images.platforms import parse_platforms
from composer.build.images.reference import Reference
from composer.errors import UsageError
from composer.spec.own_files import public_files

NAMES = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="/\0"), min_size=1, max_size=200)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPOSER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@given(st.dictionaries(NAMES, st.binary(max_size=1100), max_size=5))
def test_tarfile_reads_back_any_names_and_contents(files):
    with tarfile.open(fileobj=io.BytesIO(b"".join(tar_stream(files)))) as tar:
        assert {member.name: tar.extractfile(member).read() for member in tar} == files


def test_a_layer_is_sorted_and_has_its_parents_but_no_owner_or_time(own_cache, tmp_path):
    (tmp_path / "script").write_text("x")
    (tmp_path / "script").chmod(0o700)
    layer = write_layer("test", {"z": Symlink("a/b"), "a/b/c": tmp_path / "script", "tmp": Folder(0o1777), "a/d": b""})

    with tarfile.open(compressed(layer).blob.path, "r:gz") as tar:
        modes = [("a", 0o755), ("a/b", 0o755), ("a/b/c", 0o755), ("a/d", 0o644), ("tmp", 0o1777), ("z", 0o777)]
        assert [(member.name, member.mode) for member in tar] == modes
        assert {(member.uid, member.gid, member.mtime, member.uname) for member in tar} == {(0, 0, 0, "")}


def test_pruning_keeps_what_is_in_use_and_what_is_not_ours(own_cache):
    made = []

    def blob(text):
        return store.remember((text,), store.Blob, lambda: made.append(text) or store.write_blob([text.encode()]))

    used, unused = blob("used"), blob("unused")
    (own_cache / "mine.txt").write_text("mine")
    for path in own_cache.rglob("*"):
        os.utime(path, (0, 0))
    blob("used")

    assert cache.prune(days=30) > 0
    assert (used.path.exists(), unused.path.exists(), (own_cache / "mine.txt").exists()) == (True, False, True)
    used.path.unlink()
    assert blob("used").path.read_bytes() == b"used"
    assert made == ["used", "unused", "used"]


def test_the_cache_command_shows_and_empties_it(own_cache, project):
    store.write_blob([bytes(2_000_000)])
    assert project.compose("cache").stdout.split() == [str(own_cache), "images", "2.0", "MB", "total", "2.0", "MB"]
    assert project.compose("cache", "prune").stdout == "Freed 0.0 MB.\n"
    assert project.compose("cache", "prune", "--all").stdout == "Freed 2.0 MB.\n"


def test_links_are_followed_but_not_in_circles_or_to_secrets(tmp_path):
    for name in ("model/a", "blobs/b", ".env"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    for name, target in {"linked": "../blobs", "loop": ".", "settings": "../.env"}.items():
        (tmp_path / "model" / name).symlink_to(target)

    assert list(public_files(tmp_path / "model")) == ["a", "linked/b"]


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("python:3.11-slim", ("docker.io", "library/python", "3.11-slim", "")),
        ("team/app", ("docker.io", "team/app", "", "")),
        ("localhost/app", ("localhost", "app", "", "")),
        (f"registry:5000/a/b_c:v1@sha256:{'0' * 64}", ("registry:5000", "a/b_c", "v1", f"sha256:{'0' * 64}")),
    ],
)
def test_image_names_are_read_as_docker_reads_them(text, parts):
    assert Reference.parse(text) == Reference(*parts)


def test_a_wrong_image_name_is_refused_without_its_password():
    with pytest.raises(UsageError, match=r'^"example.test/app" is not an image name'):
        Reference.parse("ada:hush@example.test/app")


def test_platforms_have_one_order_and_unknown_ones_are_refused():
    assert parse_platforms("linux/arm64/v8, linux/amd64") == ("amd64", "arm64")
    with pytest.raises(UsageError, match="windows/amd64"):
        parse_platforms("windows/amd64")
