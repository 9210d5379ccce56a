import csv
import shutil

from tests.conftest import REPOSITORY


def run_example(project, name):
    ignored = shutil.ignore_patterns("out", ".composer", "build")
    shutil.copytree(REPOSITORY / "examples" / name, project.root, dirs_exist_ok=True, ignore=ignored)
    project.compose("run", "solution.json")


def test_the_first_example_finds_the_hot_days(project):
    run_example(project, "first")
    assert [day["high"] for day in project.jsonl("out/hot.jsonl")] == [31.2, 33.9, 30.5]


def test_a_scikit_learn_model_scores_a_csv(project):
    run_example(project, "scoring")
    scores = project.jsonl("out/scores.jsonl")
    assert [score["id"] for score in scores] == [f"{number:04}" for number in range(101, 131)]
    at_risk = [row["id"] for row in csv.DictReader((project.root / "out/at_risk.csv").read_text().splitlines())]
    assert at_risk == [score["id"] for score in scores if score["risk"] > 0.5]
    assert 0 < len(at_risk) < len(scores)
