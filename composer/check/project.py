"""A brick's requirements from the user's own project: its pyproject.toml and uv.lock, or a script's inline metadata."""

import hashlib
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from broker_runtime.system.wording import quoted, suggestion
from composer.errors import InvalidSolution, Mistake, UsageError
from composer.folders import cache_folder
from composer.generated import write_if_changed
from composer.spec.document import read_text, shown

if TYPE_CHECKING:
    from packaging.requirements import Requirement

PYPROJECT, UV_LOCK = "pyproject.toml", "uv.lock"
COMPOSER = "brick-composer"  # a project may well depend on it, but no brick needs it
_OTHER_LOCKS = ("poetry.lock", "pdm.lock", "pylock.toml")
_INLINE = re.compile(r"^# /// script\r?\n((?:#(?: .*)?\r?\n)*?)# ///[ \t]*\r?$", re.MULTILINE)


@dataclass(frozen=True)
class Declared:
    lines: list[str]  # of a requirements file
    folder: Path  # from which their paths lead
    python: str = ""  # where Composer's own will not do
    notice: str = ""


def project_around(folder: Path) -> Path | None:
    """The nearest folder with a pyproject.toml that declares a project, within the same repository."""
    for place in (folder, *folder.parents):
        file = place / PYPROJECT
        if file.is_file() and re.search(rb"\[\s*(project|tool\.poetry|dependency-groups)\b", file.read_bytes()):
            return place
        if (place / ".git").exists():
            break
    return None


def has_inline_metadata(script: Path) -> bool:
    return b"# /// script" in script.read_bytes() and bool(_INLINE.search(read_text(script)))


def of_script(script: Path) -> Declared:
    text = read_text(script)
    if not (block := _INLINE.search(text)):
        raise UsageError(f"{shown(script)} has no `# /// script` block. Add one with `uv add --script`.")
    before = "\n" * text.count("\n", 0, block.start(1))
    table = _parsed(script, before + re.sub(r"(?m)^# ?", "", block[1]))
    lock, lines = script.with_name(f"{script.name}.lock"), _lines(script, table, "dependencies")
    python = _python(script, table.get("requires-python", ""))
    return Declared(_pinned(script, table, lines, lock, ["--script", script.name]), script.parent, python)


def of_project(folder: Path, chosen: list[str]) -> Declared:
    """`chosen` are extras and dependency groups. The project's own code comes along as the brick's does."""
    file = folder / PYPROJECT
    table = _parsed(file, read_text(file))
    project = _table(file, table, "project")
    python = _python(file, project.get("requires-python", ""))
    lock = _lock_of(folder)
    if not lock.is_file() and (_is_dynamic(project) or ("poetry" in table.get("tool", {}) and not project)):
        lines = [f".[{','.join(chosen)}]" if chosen else "."]  # only its build can tell
    else:
        extras, _ = _choices(file, table)
        flags = [f"--{'extra' if _normal(name) in extras else 'group'}={name}" for name in chosen]
        wanted = _lines(file, project, "dependencies") + list(_chosen(file, table, chosen, set()))
        flags += ["--no-default-groups", "--no-emit-project"]
        lines = _pinned(file, table, list(_expanded(file, table, wanted)), lock, flags)
    unread = next((name for name in _OTHER_LOCKS if (folder / name).is_file() and not lock.is_file()), "")
    notice = unread and f"{unread} is not read, so versions may differ from it. Export it as requirements.txt."
    return Declared(lines, lock.parent, python, notice)


def version_record(folder: Path) -> tuple[str, Path] | None:
    """A file from which `importlib.metadata` learns the project's version, and its place beside the packages."""
    project = _table(folder / PYPROJECT, _parsed(folder / PYPROJECT, read_text(folder / PYPROJECT)), "project")
    name, version = str(project.get("name", "")), str(project.get("version", "0"))
    if not re.fullmatch(r"[\w.-]+ [\w.+!-]+", f"{name} {version}"):
        return None
    record = cache_folder("projects") / f"{name}-{version}"
    write_if_changed(record, f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode())
    return f"{_normal(name).replace('-', '_')}-{version}.dist-info/METADATA", record


def _lock_of(folder: Path) -> Path:
    """Its own, or its workspace's."""
    for place in () if (folder / UV_LOCK).is_file() else folder.parents:
        if (lock := place / UV_LOCK).is_file():
            is_member = f'= "{folder.relative_to(place).as_posix()}"' in read_text(lock)
            return lock if is_member else folder / UV_LOCK
    return folder / UV_LOCK


def _is_dynamic(project: dict[str, Any]) -> bool:
    return not {"dependencies", "optional-dependencies"}.isdisjoint(project.get("dynamic", ()))


def _choices(file: Path, table: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    extras, groups = _table(file, table, "project", "optional-dependencies"), _table(file, table, "dependency-groups")
    return {_normal(name): it for name, it in extras.items()}, {_normal(name): it for name, it in groups.items()}


def _chosen(file: Path, table: dict[str, Any], names: list[str], seen: set[str]) -> Iterator[str]:
    extras, groups = _choices(file, table)
    known = groups | extras
    for name in (name for name in map(_normal, names) if name not in seen):
        seen.add(name)
        if not isinstance(known.get(name), list):
            mend = suggestion(name, known, "It has")
            raise UsageError(f"{shown(file)} has no extra or dependency group {quoted(name)}.{mend}")
        for entry in known[name]:
            is_group = isinstance(entry, dict)
            yield from _chosen(file, table, [str(entry.get("include-group"))], seen) if is_group else [str(entry)]


def _expanded(file: Path, table: dict[str, Any], lines: list[str]) -> Iterator[str]:
    """An extra may name others of its own project, as in `all = ["shop[ml]"]`."""
    own, seen = _normal(str(table.get("project", {}).get("name", ""))), set[str]()
    for line in lines:
        if _normal((wanted := _requirement(file, line)).name) == own:
            lines += _chosen(file, table, sorted(wanted.extras), seen)
        else:
            yield line


def _pinned(file: Path, table: dict[str, Any], lines: list[str], lock: Path, flags: list[str]) -> list[str]:
    wanted = {line: it for line in lines if _normal((it := _requirement(file, line)).name) != COMPOSER}
    settings = _table(file, table, "tool", "uv")
    mend = f"Run `uv lock{f' --script {file.name}' if file.suffix == '.py' else ''}`."
    if not lock.is_file():
        elsewhere = {_normal(it.name) for it in wanted.values()} & set(map(_normal, settings.get("sources", ())))
        if elsewhere:  # the index may well have a stranger's package of that name
            raise UsageError(f"{shown(file)} takes {min(elsewhere)} from a source of its own, and has no lock. {mend}")
        return [*(_index_option(it) for it in settings.get("index", ()) if not it.get("explicit")), *wanted]
    exported, packages = _exported(file, lock, flags)
    for line, requirement in wanted.items():
        versions = [it.get("version") for it in packages if it["name"] == _normal(requirement.name)]
        is_met = any(not it or requirement.specifier.contains(it, prereleases=True) for it in versions)
        if not (is_met or (requirement.marker and not requirement.marker.evaluate())):
            raise UsageError(f"{shown(lock)} is older than {file.name}, which now wants {line}. {mend}")
    if lock.parent != file.parent:
        root = lock.with_name(PYPROJECT)
        settings = _table(root, _parsed(root, read_text(root)), "tool", "uv")
    names = {line.partition("==")[0] for line in exported}
    return [*_indexes(settings.get("index", []), [it for it in packages if it["name"] in names]), *exported]


def _exported(file: Path, lock: Path, flags: list[str]) -> tuple[list[str], list[dict[str, Any]]]:
    """The lines that uv makes of the lock, and the lock's packages. A large lock is slow to read, so both are kept."""
    import msgspec
    from uv import find_uv_bin

    key = hashlib.sha256(repr((file.read_bytes(), lock.read_bytes(), flags)).encode()).hexdigest()[:32]
    if not (kept := cache_folder("projects") / key).is_file():
        command = [find_uv_bin(), "export", "--color=never", "--frozen", "--no-hashes", "--no-header", "--no-annotate"]
        command += ["--prune", COMPOSER, "--no-python-downloads", *flags]
        done = subprocess.run(command, cwd=file.parent, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            raise UsageError(f"{shown(lock)} cannot be used. Run `uv lock`.\n{done.stderr.strip()}")
        listed = _parsed(lock, read_text(lock)).get("package", [])
        packages = [{key: it.get(key) for key in ("name", "version", "source")} for it in listed]
        write_if_changed(kept, msgspec.json.encode((done.stdout.splitlines(), packages)))
    return msgspec.json.decode(kept.read_bytes(), type=tuple[list[str], list[dict[str, Any]]])


def _indexes(indexes: list[dict[str, Any]], packages: list[dict[str, Any]]) -> list[str]:
    """Those of the project's own that the lock takes a package from."""
    options = []
    for index in indexes:
        url = str(index.get("url", "")).rstrip("/")
        taken = [it for it in packages if str(it["source"].get("registry", "")).rstrip("/") == url]
        # PyTorch's index has old copies of other packages, which would hide PyPI's. No version on PyPI has a "+".
        built = {it["name"] for it in taken if "+" in (it["version"] or "") and index.get("explicit")}
        options += [f"--find-links {url}/{name}/" for name in sorted(built)]
        options += [_index_option(index)] if {it["name"] for it in taken} - built else []
    return options


def _index_option(index: dict[str, Any]) -> str:
    option = "find-links" if index.get("format") == "flat" else "index-url" if index.get("default") else ""
    return f"--{option or 'extra-index-url'} {index.get('url')}"


def _python(file: Path, required: Any) -> str:
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        allowed = SpecifierSet(str(required))
    except InvalidSpecifier:
        raise UsageError(f'{shown(file)}: Write "requires-python" like ">=3.12".') from None
    if allowed.contains("{}.{}.{}".format(*sys.version_info)):
        return ""
    pin = file.with_name(".python-version")
    pinned = re.findall(r"\A\s*(3\.\d+)", read_text(pin)) if pin.is_file() else []
    for minor in (*pinned, *(f"3.{number}" for number in range(11, 30))):
        if int(minor[2:]) >= 11 and any(allowed.contains(f"{minor}.{patch}") for patch in (0, 99)):
            return str(minor)
    raise UsageError(f"{shown(file)} wants Python {allowed}, and bricks run on 3.11 or later.")


def _requirement(file: Path, line: str) -> "Requirement":
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        return Requirement(line)
    except InvalidRequirement:
        raise UsageError(f'{shown(file)}: {quoted(line)} is not a requirement. Write it like "numpy>=2".') from None


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _parsed(file: Path, text: str) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = int(next(iter(re.findall(r"at line (\d+)", str(error))), 1))
        raise InvalidSolution([Mistake(shown(file), line, "", f"This is not TOML: {error}.")]) from None


def _table(file: Path, table: Any, *path: str) -> dict[str, Any]:
    for name in path:
        if not isinstance(table := table.get(name, {}), dict):
            raise UsageError(f"{shown(file)}: Expected a table, [{'.'.join(path)}].")
    return dict(table)


def _lines(file: Path, table: dict[str, Any], key: str) -> list[str]:
    if not isinstance(lines := table.get(key, []), list):
        raise UsageError(f'{shown(file)}: Expected a list for "{key}", such as ["numpy"].')
    return list(map(str, lines))
