"""Against a stand-in for the Hub on loopback. The search example's test meets the real one."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from composer.build.images.recipe import recipes
from composer.build.models import fetch_models
from composer.check.planning import plan
from composer.errors import InvalidSolution, UsageError

FIRST, SECOND = "a" * 40, "b" * 40
COMMITS = {
    FIRST: {"config.json": "{}", "onnx/model.onnx": "first", "onnx/large.onnx": "unwanted"},
    SECOND: {"config.json": "{}", "onnx/model.onnx": "second"},
}
READER = """
    from pathlib import Path

    def process(model: Path):
        yield {str(file.relative_to(model)): file.read_text() for file in sorted(model.rglob("*.*"))}
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        match self.path.partition("?")[0].split("/")[1:]:
            case ["api", "models", "team", "tiny", "revision", revision]:
                commit = self.server.main if revision == "main" else revision
                files = [{"rfilename": name} for name in COMMITS[commit]]
                self.answer(200, json.dumps({"id": "team/tiny", "sha": commit, "siblings": files}), commit)
            case ["team", "tiny", "resolve", commit, *path]:
                self.answer(200, COMMITS[commit]["/".join(path)], commit)
            case _:
                self.answer(404, "{}", "")

    do_HEAD = do_GET

    def answer(self, status, text, commit):
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(text)))
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", f'"{hashlib.sha1(text.encode()).hexdigest()}"')
        self.end_headers()
        self.wfile.write(text.encode() if self.command == "GET" else b"")


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.main, server.asked = FIRST, []
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path_factory.mktemp("hub")))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def naming(project, model):
    project.write("read.py", READER)
    components = {"read": {"brick": "read.py", "files": {"model": model}}, "out": {"sink": "jsonl", "path": "o.jsonl"}}
    return project.solution(components, ["read -> out"])


def test_a_model_is_pinned_fetched_once_and_put_into_the_image(project, hub):
    file = naming(project, "hf://team/tiny?include=*.json,onnx/model.onnx")
    planned = plan(file)
    assert hub.asked == []
    with pytest.raises(UsageError, match=r"solution\.lock is missing"):
        fetch_models(planned, frozen=True)

    project.compose("run", file)
    assert project.jsonl("o.jsonl") == [{"config.json": "{}", "onnx/model.onnx": "first"}]
    lock = project.root / "solution.lock"
    assert json.loads(lock.read_text())["models"] == {"team/tiny@main": FIRST}

    hub.main, hub.asked = SECOND, []
    fetch_models(planned, frozen=True)
    baked = recipes(planned, {"read": project.root / "none"}, project.root, {})["read"].baked
    assert sorted(it.read_text() for it in baked.values()) == ["first", "{}"]
    assert hub.asked == []

    lock.write_text(lock.read_text().replace(FIRST, SECOND))  # as a colleague's commit would
    project.compose("run", file)
    assert project.jsonl("o.jsonl") == [{"config.json": "{}", "onnx/model.onnx": "second"}]


@pytest.mark.parametrize(
    ("model", "said"),
    [
        ("hf://team/other", "read: the Hub does not give team/other@main (HTTP 404). Check its name"),
        ("hf://team/tiny/onnx/modle.onnx", 'team/tiny@main has no onnx/modle.onnx. Did you mean "onnx/model.onnx"?'),
    ],
)
def test_what_the_hub_lacks_is_named(project, hub, model, said):
    assert said in project.compose("run", naming(project, model), expect=2).stderr


@pytest.mark.parametrize("model", ["hf://tiny", "hf://team/tiny/../up", "hf://team/${NAME}", "hf://team/tiny/*.onnx"])
def test_a_reference_of_another_form_is_refused(project, model):
    with pytest.raises(InvalidSolution, match='Expected "hf://OWNER/NAME"'):
        plan(naming(project, model))
