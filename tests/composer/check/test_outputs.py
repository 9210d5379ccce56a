import pytest

WRITER = "def process(packet, folder): return packet"


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"outputs": {"folder": "."}}, "This folder holds the solution itself."),
        ({"outputs": {"folder": "same.py"}}, "same.py is a file. Name a folder."),
        ({"outputs": {"folder": "s3://bucket/a"}}, "Only a local folder can be mounted."),
        ({"outputs": {"folder": "a"}, "options": {"folder": "b"}}, '"folder" is in "options" or "files" too.'),
        ({"outputs": {"fodler": "a"}}, 'Did you mean "folder"?'),
    ],
)
def test_a_wrong_output_is_refused(bench, keys, said):
    bench.write("b.py", WRITER)
    assert said in bench.mistake(*bench.around(**keys))


def test_an_output_is_made_and_given_as_an_option(project):
    project.write("names.csv", "name\na\nb\n")
    project.write("b.py", "from pathlib import Path\ndef process(row, folder: Path): (folder / row['name']).touch()")
    brick = {"brick": "b.py", "outputs": {"folder": "out/made"}}
    project.solution({"names": {"broker": "csv", "path": "names.csv"}, "b": brick}, ["names -> b"])
    project.compose("run", "solution.json")
    assert sorted(file.name for file in (project.root / "out/made").iterdir()) == ["a", "b"]
