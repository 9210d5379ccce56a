"""Two solutions in one folder, each with a component called `clean`."""

import json

from broker_runtime.data.letter_files import LetterFiles
from composer.deploy.dead_letters import settle_claims


def write(project, name, numbers, instead=0):
    project.write(
        f"{name}.py", f"def rows():\n    yield from {numbers}\ndef clean(n):\n    return 6 // (n or {instead})\n"
    )
    bricks = {each: {"brick": f"{name}.py:{each}"} for each in ("rows", "clean")}
    components = bricks | {"out": {"sink": "jsonl", "path": f"{name}.jsonl"}}
    project.write(f"{name}.json", {"components": components, "connections": ["rows -> clean -> out"]})


def test_neither_deletes_nor_replays_the_others_letters(project):
    write(project, "orders", [1, 0])
    write(project, "users", [2])
    project.compose("run", "orders.json", expect=3)
    project.compose("run", "users.json")
    assert "There are no dead letters" in project.compose("replay", "users.json").stderr

    write(project, "users", [0, 0])
    assert "see dead-letters/users.json/clean.jsonl" in project.compose("run", "users.json", expect=3).stderr
    write(project, "users", [0, 0], instead=3)
    project.compose("replay", "users.json")

    assert project.jsonl("users.jsonl") == [2, 2]
    assert [letter["payload"] for letter in project.jsonl("dead-letters/clean.jsonl")] == [0]
    assert not (project.root / "dead-letters/users.json/clean.jsonl").exists()


def test_a_solution_that_is_gone_gives_up_the_usual_path(project):
    folder = project.root / "dead-letters"
    old = project.write("old.json", "")
    usual = LetterFiles(folder, "old.json").claim("clean")
    settle_claims(project.root)
    assert LetterFiles(folder, "new.json").of("clean") == folder / "new.json/clean.jsonl"

    old.rename(project.root / "new.json")
    settle_claims(project.root)
    assert LetterFiles(folder, "new.json").of("clean") == usual == folder / "clean.jsonl"


def test_letters_with_no_owner_go_to_the_solution_that_set_them_aside(project):
    letters = project.write("dead-letters/clean.jsonl", "{}\n")
    for solution, count in (("orders.json", 1), ("users.json", 0)):
        project.write(solution, "")
        project.write(f".composer/{solution}/state/status.json", json.dumps({"set_aside": {"clean": count}}))

    settle_claims(project.root)

    assert LetterFiles(letters.parent, "orders.json").of("clean") == letters
    assert LetterFiles(letters.parent, "users.json").of("clean") != letters
