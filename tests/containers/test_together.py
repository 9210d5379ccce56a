from tests.composer.build.images.support import HOST_BASE

LABELS = """
    import ctypes

    def process(row):
        if row["n"] == 2:
            ctypes.string_at(0)
        print("labelled", row["n"])
        return {**row, "label": open("label.txt").read()}
"""


def test_a_group_is_one_container_with_all_that_its_components_need(project, containers):
    project.write("labels.py", LABELS)
    project.write("label.txt", "kept")
    project.write("rows.jsonl", "".join(f'{{"n": {n}}}\n' for n in range(4)))
    components = {
        "rows": {"broker": "jsonl", "path": "rows.jsonl"},
        "labels": {"brick": "labels.py", "include": "label.txt"},
        "out": {"sink": "jsonl", "path": "out/rows.jsonl"},
    }
    project.solution(components, ["rows -> labels -> out"], together=[list(components)])

    said = project.compose("up", "solution.json", *HOST_BASE, expect=3).stdout

    assert project.jsonl("out/rows.jsonl") == [{"n": n, "label": "kept"} for n in (0, 1, 3)]
    assert [letter["payload"] for letter in project.jsonl("dead-letters/labels.jsonl")] == [{"n": 2}]
    assert containers.images().keys() == {"connector", "rows"}
    assert ["labels", "|", "labelled", "3"] in [line.split() for line in said.splitlines()]
