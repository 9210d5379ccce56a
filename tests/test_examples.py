import csv
import json
import shutil
import subprocess
import sys

import pytest

from composer.build.models import fetch_models
from composer.check.planning import plan
from composer.errors import ComposerError
from tests.broker_runtime.builtin.sql.conftest import pgvector  # noqa: F401
from tests.composer.build.images.support import is_listening
from tests.conftest import REPOSITORY
from tests.containers.conftest import containers, engine  # noqa: F401
from tests.support import free_port, wait_until


def copy_example(project, name):
    ignored = shutil.ignore_patterns("out", ".composer", "build")
    shutil.copytree(REPOSITORY / "examples" / name, project.root, dirs_exist_ok=True, ignore=ignored)


def run_example(project, name):
    copy_example(project, name)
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


@pytest.fixture
def search(project, require):
    copy_example(project, "search")
    try:
        fetch_models(plan(project.root / "solution.json"))
    except ComposerError as error:
        require(False, f"MiniLM from the Hugging Face Hub ({error})")
    return project


def test_a_folder_becomes_an_index_that_follows_it(search):
    def best_for(question):
        answers = search.compose("run", "ask.json", env={"QUESTION": question}).stdout
        return json.loads(answers.splitlines()[0])["doc"]

    assert "embed took 0 of 9 packets" in search.compose("run", "solution.json").stderr
    assert best_for("Can I bring my puppy to work?") == "office.md"

    (search.root / "docs/office.md").unlink()
    search.write("docs/leave.md", (search.root / "docs/leave.md").read_text() + "\nA new pet earns you a day off.\n")
    assert "embed took 7 of 8 packets" in search.compose("run", "solution.json", env={"HF_HUB_OFFLINE": "1"}).stderr
    assert best_for("Can I bring my puppy to work?") == "leave.md"


def test_one_setting_moves_the_index_to_pgvector(search, pgvector):  # noqa: F811
    file = search.root / "solution.json"
    file.write_text(file.read_text().replace("sqlite:///out/index.db", "${INDEX}"))
    search.compose("run", file, env={"INDEX": pgvector.url})
    nearest = """
        SELECT doc, part FROM passages
        ORDER BY embedding <=> (SELECT embedding FROM passages WHERE text LIKE 'Report a lost%') LIMIT 2
    """
    assert [tuple(row) for row in pgvector.run(nearest)] == [("laptops.md", 1), ("laptops.md", 2)]


def test_the_model_is_there_in_a_container_with_no_network(search, containers):  # noqa: F811
    containers.build()
    search.write("docker-compose.override.yml", "networks: {composer: {internal: true}}")
    containers.docker_compose("up")
    assert set(containers.wait().values()) == {0}
    assert containers["embed"].attrs["HostConfig"]["ReadonlyRootfs"]
    assert "embed took 9 of 9 packets" in search.compose("run", "solution.json").stderr


def test_rows_are_enriched_through_an_api_that_is_slow_refuses_and_hangs(project):
    copy_example(project, "enrich")
    port, log = free_port(), project.root / "api.log"
    api = {"API_URL": f"http://127.0.0.1:{port}/v1"}
    command = [sys.executable, project.root / "stand_in.py", str(port)]
    with log.open("w") as file, subprocess.Popen(command, stdout=file) as server:
        try:
            wait_until(lambda: is_listening(port))
            project.compose("run", "solution.json", env=api)
        finally:
            server.kill()
    assert {line.partition(":")[0] for line in log.read_text().splitlines()} == {"answered", "refused", "hung"}

    labelled = (project.root / "out/labelled.csv").read_text()
    rows = list(csv.DictReader(labelled.splitlines()))
    assert [row["id"] for row in rows] == [str(number) for number in range(1, 61)]
    complaints = [any(word in row["text"] for word in ("broke", "late", "refund")) for row in rows]
    assert [row["mood"] for row in rows] == ["negative" if it else "positive" for it in complaints]

    # The API is gone, and the key is another.
    assert "label took 60 of 60" in project.compose("run", "solution.json", env=api | {"API_KEY": "new"}).stderr
    assert (project.root / "out/labelled.csv").read_text() == labelled
