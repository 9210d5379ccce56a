import subprocess
import sys
from itertools import combinations
from xml.etree import ElementTree

from composer.workflows.graph import graph


def test_init_writes_a_solution_whose_tests_pass(project):
    project.compose("init", "my weather")
    assert "is valid: a finite run of 4 components" in project.compose("validate", "my weather/solution.json").stdout
    tests = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=project.root / "my weather", capture_output=True, text=True
    )
    assert "2 passed" in tests.stdout, tests.stdout


def test_init_never_overwrites(project):
    project.write("bricks/grade.py", "mine")
    assert "would overwrite bricks/grade.py" in project.compose("init", ".", expect=2).stderr
    assert [path.read_text() for path in project.root.rglob("*") if path.is_file()] == ["mine"]


def test_validate_reports_every_mistake_at_once(project):
    project.compose("init", ".")
    text = (project.root / "solution.json").read_text()
    for right, wrong in [('"limit"', '"limt"'), (', "mapping": {"high": "temp_max"}', ""), ("e.hot", "e.hto")]:
        text = text.replace(right, wrong)
    project.write("solution.json", text.replace('"sink": "csv"', '"sink": "csv", "sink": "csv", "delimeter": ";"'))
    assert project.compose("validate", "solution.json", expect=2).stderr.splitlines() == [
        'solution.json:5: components.grade.options: "limt" is not an option of bricks/grade.py. Did you mean "limit"?',
        'solution.json:7: components.others: "sink" is already given on line 7. Remove or rename one of them.',
        'solution.json:7: components.others: "delimeter" is not a key of the csv sink. Did you mean "delimiter"?',
        "solution.json:10: days -> grade: grade needs Day.high (float), but days.csv has no such column.",
        '  Its columns are date, temp_max, temp_min. Add "mapping": {"high": "COLUMN"} to days.',
        'solution.json:11: grade.hto -> hot: grade never sends to a port "hto". Did you mean "hot"?',
    ]


def test_graph_keeps_users_text_as_text(project):
    components = {"end": {"broker": "csv"}, "b": {"brick": '<a "b">.py', "replicas": 2}, "out": {"sink": "stdout"}}
    keyed = {"from": "end", "to": "b", "grouping": {"fields": ["id"]}}
    file = project.solution(components, [keyed, "b.again -> b -> out", "end -> out"])

    dot = project.compose("graph", file).stdout
    assert '"b" [label="b x2\\n<a \\"b\\">.py", shape=box];' in dot
    assert '"b" -> "b" [label="again", style=dashed, constraint=false];' in dot
    mermaid = graph(file, "mermaid")
    assert 'n2["b x2<br>#60;a #34;b#34;#62;.py"]' in mermaid
    assert 'n1 -->|"by id"| n2' in mermaid

    picture = ElementTree.fromstring(graph(file, "svg"))
    assert {'<a "b">.py', "again", "by id"} <= {text.text for text in picture.findall(".//{*}text")}
    assert len(picture.findall("{*}path")) == 4
    boxes = [(float(box.get("x")), float(box.get("width"))) for box in picture.findall("{*}g/{*}rect")]
    assert all(left + width < other for (left, width), (other, _) in combinations(boxes, 2))
