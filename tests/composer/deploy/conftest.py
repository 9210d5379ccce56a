import pytest

from composer.check.planning import plan

AWKWARD_TEXT = 'a $HOME $(HOME) "b": #c\n- d'


@pytest.fixture
def planned(project, monkeypatch, tmp_path_factory):
    """planned(endless) gives the plan of a solution that uses every key, and names for its images."""
    monkeypatch.setenv("API_TOKEN", "hush-hush")
    monkeypatch.setenv("DATA", str(project.root / "data"))

    def make(endless=False):
        project.write("data/$in.csv", "n\n1\n")
        project.write("tick.py", "def process():\n    yield {'n': 1}\n")
        project.write("work.py", "def process(packet, key='', table=''):\n    return packet\n")
        work = {
            "brick": "work.py",
            "replicas": 2,
            "options": {"key": "${API_TOKEN}"},
            "files": {"table": "${DATA}/$in.csv"},
            "env": {"TEXT": AWKWARD_TEXT, "NUMBER": "1e3", "SWITCH": "on", "LEVEL": "${LEVEL:-low}"},
            "resources": {"cpus": 0.5, "memory": "256Mi", "gpus": 1},
        }
        components = {
            "1st_Rows": {"broker": "csv", "path": "data/$in.csv"},
            "no": {"brick": "tick.py", "live": endless},
            "work": work,
            "work-0": {"sink": "jsonl", "path": "out/all.jsonl"},
            "x" * 63: {"sink": "jsonl", "path": "beside.jsonl"},
        }
        links = ["1st_Rows -> work -> work-0", f"no -> work -> {'x' * 63}"]
        made = plan(project.solution(components, links, name="My Solution.v2", metrics_port=9100))
        return made, dict.fromkeys([*components, "connector"], "localhost/image:1")

    return make
