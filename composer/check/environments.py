"""The Python that a component runs with on this machine."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from broker_runtime.system.files import file_digest
from composer.check import active
from composer.check.plan import Part
from composer.errors import ComposerError
from composer.folders import RUNTIME, cache_folder

_NOT_SOURCE = ("build", "dist", "__pycache__")


class InstallError(ComposerError):
    """An environment could not be made."""


def interpreter_for(part: Part) -> Path:
    """Composer's own Python where that will do, and otherwise that of a cached virtual environment."""
    if uses_own_python(part):
        return Path(sys.executable)
    key = hashlib.sha256(f"{requirements_digest(part.requirements)} {_python(part)} {RUNTIME}".encode())
    key.update((repr(part.runtime_requirements) + part.active).encode())
    folder = cache_folder("environments") / key.hexdigest()[:24]
    if not _is_ready(folder):
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_ready(folder):
                _create(folder, part)
    os.utime(folder)  # `compose cache prune` keeps what is in use
    return folder / "bin" / "python"


def uses_own_python(part: Part) -> bool:
    if part.active:
        return Path(part.active).resolve() == Path(sys.prefix).resolve()
    if not _is_host_version(part.python):
        return False
    # A brick never borrows Composer's packages: one that it forgot to require would be missed only in a container.
    return not part.requirements or (part.entry is None and all(map(_is_installed, part.requirements)))


def requirements_digest(requirements: Iterable[str]) -> str:
    """Of the lines, and of what the local projects and wheels among them hold."""
    digest = hashlib.sha256()
    for line in requirements:
        local = Path(line.removeprefix("-c ").partition("[")[0])
        if not local.is_absolute():
            digest.update(line.encode() + b"\n")
            continue
        digest.update(line.replace(str(local.parent), "").encode() + b"\n")
        for file in _project_files(local) if local.is_dir() else filter(Path.is_file, [local]):
            digest.update(os.fsencode(file.relative_to(local)) + file_digest(file))
    return digest.hexdigest()


def _project_files(project: Path) -> Iterable[Path]:
    for folder, inner, names in os.walk(project):
        inner[:] = sorted(n for n in inner if n[0] != "." and n not in _NOT_SOURCE and not n.endswith(".egg-info"))
        yield from (file for name in sorted(names) if name[0] != "." and (file := Path(folder, name)).is_file())


def _is_host_version(python: str) -> bool:
    return not python or "{}.{}.{}.".format(*sys.version_info).startswith(f"{python}.")


def _python(part: Part) -> str:
    if part.active:
        return os.path.realpath(Path(part.active, "bin", "python"))
    return os.path.realpath(sys.executable) if _is_host_version(part.python) else part.python


def _is_installed(line: str, extra: str = "") -> bool:
    from importlib import metadata

    from packaging.requirements import InvalidRequirement, Requirement

    try:
        requirement = Requirement(line)
        if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
            return True
        found = metadata.distribution(requirement.name)
    except (InvalidRequirement, metadata.PackageNotFoundError):
        return False
    extras = ((needed, extra) for extra in requirement.extras for needed in found.requires or () if "extra" in needed)
    return requirement.specifier.contains(found.version, prereleases=True) and all(_is_installed(*e) for e in extras)


def _is_ready(folder: Path) -> bool:
    return (folder / "ready").exists() and (folder / "bin" / "python").exists()


def _create(folder: Path, part: Part) -> None:
    names = ", ".join(line.split()[0] for line in part.requirements if line[0] != "-") or f"Python {part.python}"
    names = "Composer's runtime beside the active environment" if part.active else names
    # One write, as several threads install at once.
    sys.stderr.write(f"{part.name}: installing {names if len(names) < 80 else names[:77] + '...'}\n")
    shutil.rmtree(folder, ignore_errors=True)
    failure = f'Python {part.python} is not available. Install it (`uv python install`), or change "python".'
    _uv(failure, "venv", "--no-project", "--python", _python(part), folder)

    listing = folder / "requirements.txt"
    lines = _lacking(part) if part.active else (*part.requirements, *part.runtime_requirements)
    listing.write_text("\n".join(lines) + "\n", encoding="utf-8")
    local = [line for line in lines if line.startswith("/")]
    failure = f"The requirements of {part.name} cannot be installed beside {', '.join(part.runtime_requirements)}."
    _uv(failure, "pip", "install", "--python", folder, "-r", listing, *(["--refresh"] if local else []))

    # The runtime's parent may be Composer's site-packages, so the link is to the package alone.
    site_packages = next(folder.glob("lib/*/site-packages"))
    if not (site_packages / RUNTIME.name).exists():
        (site_packages / RUNTIME.name).symlink_to(RUNTIME)
    # Modules are compiled as they are first imported, whatever the shell says: compiling all takes many times as long.
    (site_packages / "composer.pth").write_text("import sys; sys.dont_write_bytecode = False\n")
    if part.active:
        theirs = str(active.site_packages(Path(part.active)))
        (site_packages / "composer_active.pth").write_text(f"import site; site.addsitedir({theirs!r})\n")
    (folder / "ready").touch()


def _lacking(part: Part) -> list[str]:
    """What the runtime needs and the active environment does not have. That itself is never changed."""
    from packaging.requirements import Requirement

    has = active.versions_in(Path(part.active))
    wanted = ((line, Requirement(line)) for line in part.runtime_requirements)
    return [line for line, it in wanted if it.name not in has or not it.specifier.contains(has[it.name], True)]


def _uv(failure: str, *arguments: str | Path) -> None:
    from uv import find_uv_bin

    command = [find_uv_bin(), "--quiet", "--color=never", *arguments]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise InstallError(f"{failure}\n{result.stderr.strip()}")
