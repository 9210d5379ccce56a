"""The examples in the docs, run as a reader would.

A fenced block with `title="PATH"` is written to that path. In a `console` block, each `$ ` line must exit 0,
and the other lines must appear in the output.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import REPOSITORY
from tests.support import free_port

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
EXAMPLE_PORT = "18080"  # which may be taken here
BLOCK = re.compile(r"^```(\w*)(?: title=\"(.+?)\")?\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def squeezed(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda page: page.name
)
def test_the_examples_run(page, project):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    examples = page.read_text().replace(EXAMPLE_PORT, str(free_port()))
    for language, title, text in BLOCK.findall(examples):
        if title:
            project.write(title, text.encode())
        elif language == "console":
            lines = text.splitlines()
            script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
            options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "env": environment}
            done = subprocess.run(["bash", "-ec", script], cwd=project.root, **options)
            assert done.returncode == 0, f"{script}\n{done.stdout}"
            for line in lines:
                assert line.startswith("$ ") or squeezed(line) in squeezed(done.stdout), f"{line}\n{done.stdout}"


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.+)$", BLOCK.sub("", target.read_text()), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text())
    links = [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in link]
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
