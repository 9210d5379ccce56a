import pytest

from composer.errors import UsageError
from composer.workflows.build import BuildSettings
from composer.workflows.bundle import bundle


@pytest.mark.parametrize(
    ("files", "output", "message"),
    [
        ({}, "../out.jsonl", "out.path is outside the solution's folder"),
        ({"table": "server.key"}, "out.jsonl", "server.key is a secret, which no bundle holds"),
    ],
)
def test_what_would_tie_it_to_this_machine_is_refused(project, files, output, message):
    project.write("server.key", "hush")
    project.write("rows.py", "def process(table=''):\n    yield 1\n")
    components = {"rows": {"brick": "rows.py", "files": files}, "out": {"sink": "jsonl", "path": output}}
    file = project.solution(components, ["rows -> out"])

    with pytest.raises(UsageError, match=message):
        bundle(file, BuildSettings(out=project.root / "shipped", base_image="host"))
    assert not (project.root / "shipped").exists()
