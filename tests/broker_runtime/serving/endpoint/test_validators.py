"""What a request model's own validators refuse is the caller's mistake."""

import pytest

from tests.broker_runtime.serving.endpoint.calling import lines_of, serving
from tests.conftest import Project
from tests.support import free_port, wait_until

BRICKS = """
    from pydantic import BaseModel, field_validator, model_validator

    class Ask(BaseModel):
        text: str

        @field_validator("text")
        @classmethod
        def has_words(cls, text):
            if text == "bug":
                raise KeyError("a private detail")
            if not text.strip():
                raise ValueError("must not be blank")
            return text

        @model_validator(mode="after")
        def is_polite(self):
            if self.text == "now":
                raise ValueError("say please")
            return self

    def first(ask: Ask):
        return {"text": ask.text.replace("erase", "")}

    def second(ask: Ask) -> Ask:
        return ask
"""
BLANK = 422, {"error": 'The field "text" does not fit: must not be blank.', "field": "text"}


@pytest.fixture(scope="module")
def flow(tmp_path_factory):
    project, port = Project(tmp_path_factory.mktemp("validators")), free_port()
    project.write("bricks.py", BRICKS)
    components = {
        "api": {"broker": "endpoint", "port": port},
        "forked": {"broker": "endpoint", "port": port, "route": "/forked"},
        "first": {"brick": "bricks.py:first", "requirements": "active", "on_error": {"limit": 5}},
        "second": {"brick": "bricks.py:second", "requirements": "active"},
        "plain": {"broker": "endpoint", "port": port, "route": "/plain"},
        "answer": {"sink": "reply"},
        "audit": {"sink": "stdout"},
    }
    project.solution(
        components, ["api -> first -> second -> answer", "forked -> second", "forked -> audit", "plain -> answer"]
    )
    with serving(project, port) as (_, call):
        yield project, call


def test_a_refusal_gives_422_and_cannot_fail_the_run(flow):
    _, call = flow
    assert call.together([{"text": " "}] * 20) == [BLANK] * 20
    assert call({"text": "now"}) == (422, {"error": "The request does not fit: say please."})
    assert call({"text": "hello"}) == (200, {"text": "hello"})


def test_a_bug_in_a_validator_and_a_later_bricks_refusal_are_not_the_callers(flow):
    project, call = flow
    for text, brick in (("bug", "first"), ("erase", "second")):
        error = f"{brick} failed on the request. The cause is in dead-letters/{brick}.jsonl."
        assert call({"text": text}) == (500, {"error": error})
    wait_until(lambda: lines_of(project, "dead-letters/first.jsonl"))
    assert [letter["payload"] for letter in lines_of(project, "dead-letters/first.jsonl")] == [{"text": "bug"}]


def test_a_request_that_another_receiver_took_is_also_a_dead_letter(flow):
    project, call = flow
    assert call({"text": "  "}, "/forked") == BLANK
    wait_until(lambda: {"text": "  "} in [it["payload"] for it in lines_of(project, "dead-letters/second.jsonl")])


def test_routes_that_share_a_port_and_a_reply_are_each_described(flow):
    _, call = flow
    assert "/forked/openapi.json, /plain/openapi.json" in call({}, "/nowhere").body["error"]
    assert call(path="/openapi.json", method="GET").body["components"]["schemas"]["Reply"]["required"] == ["text"]
