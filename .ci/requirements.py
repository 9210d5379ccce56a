"""Lists what the tests need. With the argument `lowest`, it pins each library of the product to its lower bound."""

import re
import sys
import tomllib
from pathlib import Path

from packaging.version import Version

ROOT = Path(__file__).parent.parent
BOUND = re.compile(r'"([a-z][\w.-]*)(?:\[\w+\])?>=([\d.]+)(;[^"]*)?"')
STATIC_CHECKS = ("import-linter", "mypy", "ruff", "types-")


def lowest(dependencies: list[str]) -> list[str]:
    """Of Composer's dependencies, and the requirements in its source. Of two bounds, only the higher can be had."""
    sources = [file.read_text() for name in ("broker_runtime", "composer") for file in (ROOT / name).rglob("*.py")]
    bounds = BOUND.findall("".join([*(f'"{line}"' for line in dependencies), *sources]))
    bounds.sort(key=lambda bound: Version(bound[1]))
    return sorted({name: f"{name}=={version}{marker}" for name, version, marker in bounds}.values())


project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
tools = [line for line in project["optional-dependencies"]["dev"] if not line.startswith(STATIC_CHECKS)]
pins = lowest(project["dependencies"]) if sys.argv[1] == "lowest" else []
print(*tools, *pins, sep="\n")
