import pytest

from composer.check.planning import plan
from composer.errors import InvalidSolution


class Bench:
    """A project with a little data, planned in this process."""

    DAYS = {"broker": "csv", "path": "data/days.csv"}
    OUT = {"sink": "jsonl", "path": "out/out.jsonl"}

    def __init__(self, project):
        self.project, self.root, self.write = project, project.root, project.write
        self.write("data/days.csv", "date,temp_max,city\n2024-07-01,24.5,Oslo\n")
        self.write("same.py", "def process(packet): return packet")

    def plan(self, components, connections, **keys):
        return plan(self.project.solution(components, connections, **keys))

    def mistakes(self, components, connections, **keys):
        with pytest.raises(InvalidSolution) as raised:
            self.plan(components, connections, **keys)
        return [str(mistake) for mistake in raised.value.mistakes]

    def mistake(self, components, connections, **keys):
        (only,) = self.mistakes(components, connections, **keys)
        return only

    def around(self, brick="b.py", **keys):
        """The components and connections of days -> b -> out."""
        return {"days": self.DAYS, "b": {"brick": brick, **keys}, "out": self.OUT}, ["days -> b -> out"]


@pytest.fixture
def bench(project, monkeypatch, tmp_path_factory):
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("COMPOSER_CACHE", str(tmp_path_factory.getbasetemp() / "contracts-cache"))
    return Bench(project)
