import pytest

from composer.build.images.lock import Lock, Pin, Wanted
from composer.check.planning import plan
from composer.errors import InvalidSolution, UsageError
from composer.selection import PROFILE

SOLUTION = """
    name: stages
    components:
      rows: {brick: "work.py:rows", options: {word: "${WORD:-none}", extra: 1}}
      copy: {sink: jsonl, path: copy.jsonl}
      out: {sink: csv, path: dev.csv, delimiter: ";"}
    connections: [rows -> out, rows -> copy]
    profiles:
      prod:
        components:
          rows: {options: {extra: null}, env: {STAGE: prod}}
          copy: null
          out: {sink: jsonl, path: prod.jsonl}
        connections: [rows -> out]
      named: {name: other}
      wrong:
        components:
          rows:
            replicsa: 2
"""
WORK = "def rows(word, extra=0):\n    yield {'word': word, 'extra': extra}\n    yield object()\n"


@pytest.fixture
def planned(project, monkeypatch):
    project.write("work.py", WORK)
    file = project.write("solution.yaml", SOLUTION)

    def under(profile):
        monkeypatch.setenv(PROFILE, profile)
        return plan(file)

    return under


def test_a_profile_merges_removes_and_replaces(planned):
    blueprint = planned("prod").blueprint

    assert blueprint.name == "stages-prod"
    assert {node.name: (node.uses, node.settings) for node in blueprint.nodes} == {
        "rows": ("work.py:rows", {"word": "${WORD:-none}"}),
        "out": ("jsonl", {"path": "prod.jsonl"}),
    }
    assert blueprint.node("rows").env == {"STAGE": "prod"}
    assert (planned("named").name, planned("").name, len(planned("").parts)) == ("other", "stages", 3)


@pytest.mark.parametrize(
    ("profile", "line", "message"),
    [("prdo", 7, 'There is no profile "prdo". Did you mean "prod"?'), ("wrong", 18, 'Did you mean "replicas"?')],
)
def test_a_mistake_is_shown_on_the_profiles_line(planned, profile, line, message):
    with pytest.raises(InvalidSolution) as refusal:
        planned(profile)
    [mistake] = refusal.value.mistakes
    assert (mistake.line, message in mistake.message) == (line, True)


def test_each_has_its_own_state_letters_and_variables(project, planned):
    project.write(".env", "WORD=dev")
    project.write("prod.env", "WORD=prod")

    project.compose("run", "solution.yaml", "--profile", "prod", "--env-file", "prod.env", expect=3)
    assert "has not run yet" in project.compose("status", "solution.yaml", expect=1).stderr
    project.compose("run", "solution.yaml", expect=3)

    assert "stages-prod: finished" in project.compose("status", "solution.yaml", "--profile", "prod").stdout
    assert project.jsonl("prod.jsonl") == [{"word": "prod", "extra": 0}]
    assert project.jsonl("copy.jsonl") == [{"word": "dev", "extra": 1}]
    for folder in ("dead-letters", "dead-letters/solution.yaml@prod"):
        assert len(project.jsonl(f"{folder}/rows.jsonl")) == 1


def test_what_cannot_take_them_says_so(project, planned):
    project.write("book_structure.json", {"applications": [{"name": "a", "command": "true"}]})
    assert "cannot have profiles" in project.compose("run", "book_structure.json", "--profile=prod", expect=2).stderr
    assert "does not exist" in project.compose("run", "solution.yaml", "--env-file=none", expect=2).stderr


def test_a_build_keeps_the_pins_of_other_profiles(project):
    def pins(name, **keys):
        lock = Lock(project.root / "solution.yaml", shared=True, **keys)
        found = lock.pins(Wanted((name,), "3.11", "linux"), lambda _: True, lambda _: (Pin(name, "1"),))
        lock.save()
        return found

    pins("dev-only")
    pins("prod-only")
    assert pins("dev-only", frozen=True) == (Pin("dev-only", "1"),)
    with pytest.raises(UsageError, match="does not pin"):
        pins("neither", frozen=True)
