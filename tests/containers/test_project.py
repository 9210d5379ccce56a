"""A project as `uv init --package` makes it runs with its locked versions, here and in containers."""

import subprocess
import sys

from uv import find_uv_bin

MODELS = """
    from pydantic import BaseModel, Field

    class Part(BaseModel):
        id: int = Field(gt=0)
        name: str

    class Label(BaseModel):
        text: str
        version: str
"""
BRICK = """
    import tabulate
    from shop.models import Label, Part

    def process(part: Part) -> Label:
        return Label(text=part.name.upper(), version=tabulate.__version__)
"""


def test_it_needs_only_a_solution_file(project, containers):
    for command in (
        ["init", "--package", "--name", "shop", "--vcs", "none", "--python", sys.executable],
        ["add", "--frozen", "pydantic", "tabulate"],
        ["lock", "--upgrade-package", "tabulate==0.8.10"],
    ):
        subprocess.run([find_uv_bin(), "--quiet", *command], cwd=project.root, check=True)
    project.write("src/shop/models.py", MODELS)
    project.write("src/shop/label.py", BRICK)
    project.write("data/parts.csv", "id,name\n1,bolt\n2,nut\n")
    components = {
        "parts": {"broker": "csv", "path": "data/parts.csv"},
        "label": {"brick": "src/shop/label.py"},
        "out": {"sink": "jsonl", "path": "out/labels.jsonl"},
    }
    project.solution(components, ["parts -> label -> out"])
    expected = [{"text": text, "version": "0.8.10"} for text in ("BOLT", "NUT")]

    project.compose("run", "solution.json")
    assert project.jsonl("out/labels.jsonl") == expected

    (project.root / "out/labels.jsonl").unlink()
    containers.compose_up()
    assert project.jsonl("out/labels.jsonl") == expected
