import io
import json
import tarfile
from collections import defaultdict

import pytest

from broker_runtime.system import delivery
from composer.check.books import check_book
from composer.check.planning import plan
from composer.deploy.kubernetes import inputs, manifests, rollout, secrets
from composer.errors import UsageError
from tests.composer.workflows.books import support


class Secrets:
    """In place of kubectl, for a cluster that has only these."""

    def __init__(self, **values):
        self.values = values

    def find(self, kind, name):
        return {"metadata": {"uid": "1"}, "data": self.values} if name.endswith("variables") else None


def described(subject):
    return manifests.described(subject, defaultdict(str))


def stream(wanted, *sent):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, text in [(delivery.NOTE, json.dumps(wanted)), *((it, wanted[it]) for it in sent)]:
            (entry := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return io.BytesIO(buffer.getvalue())


def test_what_is_read_is_copied_and_no_result_or_unnamed_secret(project, monkeypatch, tmp_path_factory):
    (outside := tmp_path_factory.mktemp("outside") / "table.txt").write_text("1")
    monkeypatch.setenv("TABLE", str(outside))
    for path in ("a.jsonl", "all.jsonl", "other.txt", ".env", "model/weights", "model/.env", "credentials.json"):
        project.write(path, '{"n": 1}\n')
    project.write("work.py", "def process(row, model, login, table): return row")
    files = {"model": "model", "login": "credentials.json", "table": "${TABLE}"}
    components = {"rows": {"broker": "jsonl", "path": "[a].jsonl"}, "work": {"brick": "work.py", "files": files}}
    made = plan(
        project.solution(components | {"keep": {"sink": "jsonl", "path": "all.jsonl"}}, ["rows -> work -> keep"])
    )

    assert inputs.inputs_of(made, described(made)) == {
        **{path: project.root / path for path in ("a.jsonl", "model/weights", "credentials.json")},
        "outside/work/table": outside,
    }


def test_a_book_takes_its_scripts_and_not_what_it_has_written_here(project):
    book = check_book(support.write_handover(project))
    for path in ("fetch.sh", ".env", "handover/n.csv", "out/monday.jsonl"):
        project.write(path, "n\n")

    assert inputs.inputs_of(book, described(book)).keys() == {"fetch.sh", "convert.json", support.BOOK}


def test_a_delivery_removes_only_what_it_brought_and_a_broken_one_is_done_again(tmp_path, monkeypatch):
    monkeypatch.setattr("os.umask", lambda _: None)
    (tmp_path / "result").write_text("the run's")
    (tmp_path / "kept").mkdir()  # as Kubernetes makes for a file that is missing
    delivery.take(tmp_path, stream({"kept": "1", "in/gone": "2", "edited": "3"}, "kept", "in/gone", "edited"))
    wanted = {"kept": "1", "edited": "4"}

    with pytest.raises(SystemExit, match="edited did not arrive"):
        delivery.take(tmp_path, stream(wanted))
    assert delivery.delivered(tmp_path) == {"kept": "1", "edited": ""}
    delivery.take(tmp_path, stream(wanted, "edited"))

    files = {it.name: it.read_text() for it in tmp_path.rglob("[!.]*") if it.is_file()}
    assert (files, delivery.delivered(tmp_path)) == (wanted | {"result": "the run's"}, wanted)


def test_only_named_variables_go_to_the_cluster(project, monkeypatch):
    project.write("tick.py", "def process(a, b): return 1")
    tick = {"brick": "tick.py", "options": {"a": "${HERE}", "b": "${THERE}"}}
    made = plan(project.solution({"tick": tick, "out": {"sink": "stdout"}}, ["tick -> out"], state="s3://bucket/state"))
    monkeypatch.setenv("HERE", "1")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the user's own")

    assert secrets.changed_variables(Secrets(THERE="Mg=="), described(made)) == {"HERE": b"1"}
    with pytest.raises(UsageError, match=r"tick uses \$\{THERE\}, which is not set, here or in the Secret"):
        secrets.changed_variables(Secrets(), described(made))


def test_a_new_value_or_file_replaces_the_pods_that_read_it(planned):
    deployment = manifests.described(*planned(endless=True))

    def changed(cluster, files):
        before = rollout.stamped(Secrets(API_TOKEN="MQ=="), deployment, {"data/$in.csv": "1"}).services
        after = rollout.stamped(cluster, deployment, files).services
        return [it.member for it, then in zip(after, before, strict=True) if it != then]

    assert changed(Secrets(API_TOKEN="Mg=="), {"data/$in.csv": "1"}) == ["work"]
    assert changed(Secrets(API_TOKEN="MQ=="), {"data/$in.csv": "2"}) == ["1st_Rows"]
