import pytest

from composer.deploy.description import links
from composer.deploy.description.service import Data
from composer.errors import UsageError


def link(project, path, target):
    (project.root / path).parent.mkdir(parents=True, exist_ok=True)
    (project.root / path).symlink_to(target)


def mounted_beside(project, source):
    _, *added = links.with_link_targets([Data(project.root, source, "/data/b/model/abc", setting="b/model")])
    assert not any(data.writable for data in added)
    return {data.target: data.source for data in added}


def test_each_link_that_leaves_the_folder_gets_its_target_and_no_more(project):
    for name in ("blobs/1", "blobs/2", "blobs/unused", "snapshots/abc/own", "shared/vocab/v.txt", ".env"):
        project.write(f"hub/{name}", name)
    link(project, "hub/snapshots/abc/onnx/model.onnx", "../../../blobs/1")
    link(project, "hub/snapshots/abc/alias", "own")
    link(project, "hub/snapshots/abc/dangling", "../../blobs/gone")
    link(project, "hub/snapshots/abc/secret", "../../.env")
    link(project, "hub/snapshots/abc/above", "..")
    link(project, "hub/snapshots/abc/vocab", project.root / "hub/shared/vocab")
    link(project, "hub/shared/vocab/more", "../../blobs/2")

    assert mounted_beside(project, "hub/snapshots/abc") == {
        "/data/b/blobs/1": "hub/blobs/1",
        str(project.root / "hub/shared/vocab"): "hub/shared/vocab",
        str(project.root / "hub/blobs/2"): "hub/blobs/2",
    }


def test_many_links_take_one_mount_for_each_folder_that_they_lead_to(project, monkeypatch):
    monkeypatch.setattr(links, "MOST", 2)
    for number in range(3):
        project.write(f"pool/{number}", "x")
        link(project, f"chosen/{number}", f"../pool/{number}")
        project.write(f"apart/{number}/file", "x")
        link(project, f"scattered/{number}", f"../apart/{number}/file")

    assert mounted_beside(project, "chosen") == {"/data/b/model/pool": "pool"}
    with pytest.raises(UsageError, match="b/model: the links in scattered lead to over 2 places"):
        mounted_beside(project, "scattered")
