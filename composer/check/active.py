"""The environment that is active in the user's shell, for a brick whose `requirements` ask for it."""

import json
import os
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from composer.check.project import COMPOSER
from composer.errors import UsageError

_TOOLS = (COMPOSER, "pip", "uv")


def active_prefix() -> Path:
    """With none activated, the one that Composer itself runs in."""
    prefix = Path(os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.prefix)
    if int(python_of(prefix)[2:]) < 11:
        raise UsageError(f"The active environment, {prefix}, has Python {python_of(prefix)}. Bricks need 3.11.")
    return prefix


def site_packages(prefix: Path) -> Path:
    found = sorted({it.resolve() for it in prefix.glob("lib/python3.*/site-packages")})
    if not found:
        raise UsageError(f"The active environment, {prefix}, has no Python. Activate another, or name packages.")
    return found[-1]


def python_of(prefix: Path) -> str:
    return site_packages(prefix).parent.name.removeprefix("python").rstrip("t")


def versions_in(prefix: Path) -> dict[str, str]:
    return {it.name.lower(): it.version for it in _distributions(prefix)}


def frozen(prefix: Path, project: Path | None) -> list[str]:
    """What an image installs to have the same. The project's own code comes along as the brick's does."""
    lines = set()
    for it in (it for it in _distributions(prefix) if it.name.lower().replace("_", "-") not in _TOOLS):
        origin = json.loads(it.read_text("direct_url.json") or "{}")
        url, commit = origin.get("url", ""), origin.get("vcs_info")
        if commit:
            lines.add(f"{it.name} @ {commit['vcs']}+{url}@{commit['commit_id']}")
        elif url.startswith("file://") and (path := Path(unquote(url.removeprefix("file://")))).exists():
            lines |= set() if project and path.resolve() == project.resolve() else {str(path)}
        else:  # conda notes the folder in which a package was built
            lines.add(f"{it.name} @ {url}" if url.startswith("http") else f"{it.name}=={it.version}")
    return sorted(lines)


def _distributions(prefix: Path) -> list[Any]:
    from importlib import metadata

    return [it for it in metadata.distributions(path=[str(site_packages(prefix))]) if "Name" in it.metadata]
