"""A brick may have older gRPC and protobuf than Composer itself can, so `.ci/versions lowest` does not reach these."""

import sys

from packaging.version import Version

from composer.folders import RUNTIME_REQUIREMENTS


def test_a_brick_runs_on_the_lowest_versions_that_the_runtime_allows(project, require):
    require(sys.version_info[:2] == (3, 11), "Python 3.11, the only one for which these versions all have wheels")
    lowest = dict(line.split(">=") for line in RUNTIME_REQUIREMENTS)
    project.write("names.jsonl", "".join(f'{{"name": "{name}"}}\n' for name in lowest))
    project.write(
        "look.py",
        """
        from dataclasses import dataclass
        from importlib import metadata

        @dataclass
        class Library:
            name: str
            version: str = ""

        def process(library: Library) -> Library:
            return Library(library.name, metadata.version(library.name))
        """,
    )
    components = {
        "names": {"broker": "jsonl", "path": "names.jsonl"},
        "look": {"brick": "look.py", "requirements": [f"{name}=={version}" for name, version in lowest.items()]},
        "out": {"sink": "jsonl", "path": "out.jsonl"},
    }
    project.solution(components, ["names -> look -> out"])
    project.compose("run", "solution.json")
    found = {row["name"]: Version(row["version"]) for row in project.jsonl("out.jsonl")}
    assert found == {name: Version(version) for name, version in lowest.items()}
