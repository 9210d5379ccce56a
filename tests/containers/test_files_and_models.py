"""What a brick reads, writes and keeps is the same in a read-only container."""

BRICKS = """
    from dataclasses import dataclass
    from pathlib import Path

    @dataclass
    class File:
        name: str
        path: Path

    def weigh(file: File, model: Path):
        print("weighing", file.name)
        return {"name": file.name, "text": file.path.read_text() + (model / "weights").read_text()}

    def write(row: dict, folder: Path):
        (folder / row["name"]).write_text(row["text"])
"""


def test_paths_links_and_outputs_work_and_the_cache_is_that_of_local_runs(project, containers):
    project.write("bricks.py", BRICKS)
    project.write("in/first", "1 ")
    project.write("hub/blobs/0123", "heavy")
    (project.root / "hub/snapshots/abc").mkdir(parents=True)
    (project.root / "hub/snapshots/abc/weights").symlink_to("../../blobs/0123")
    components = {
        "files": {"broker": "bytes", "path": "in"},
        "weigh": {"brick": "bricks.py:weigh", "files": {"model": "hub/snapshots/abc"}, "cache": True},
        "write": {"brick": "bricks.py:write", "outputs": {"folder": "out/made"}},
    }
    project.solution(components, ["files -> weigh -> write"])
    project.compose("run", "solution.json")
    (project.root / "out/made/first").unlink()
    project.write("in/second", "2 ")

    log = containers.compose_up()

    assert "weighing second" in log.stdout + log.stderr and "weighing first" not in log.stdout + log.stderr
    made = {file.name: file.read_text() for file in (project.root / "out/made").iterdir()}
    assert made == {"first": "1 heavy", "second": "2 heavy"}
    assert "weigh took 2 of 2 packets from its cache." in project.compose("run", "solution.json").stderr
