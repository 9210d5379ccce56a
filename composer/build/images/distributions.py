"""The packages that uv or pip unpacked into a folder, cleaned of all that tells where and when."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from composer.build.images.layers import Entry, Script

_INSTALLERS_OWN = ("INSTALLER", "REQUESTED", "RECORD", "direct_url.json", "uv_cache.json", "uv_build.json")
_SHEBANG = rb"\A#!(/bin/sh\n'''exec'.*\n' '''|.*python.*)\n"


@dataclass(frozen=True)
class Distribution:
    name: str
    files: dict[str, Entry]  # by path in the folder
    size: int
    is_pure: bool


def normal_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def read_distributions(folder: Path) -> list[Distribution]:
    return sorted((_read(folder, info) for info in folder.glob("*.dist-info")), key=lambda found: found.name)


def _read(folder: Path, info: Path) -> Distribution:
    dropped = {f"{info.name}/{name}" for name in _INSTALLERS_OWN}
    files: dict[str, Entry] = {}
    rows, size = [(f"{info.name}/RECORD", "", "")], 0
    for listed, digest, length in csv.reader((info / "RECORD").read_text("utf-8").splitlines()):
        name = re.sub(r"^(\.\./)+", "", listed)
        path = folder / name
        if name in dropped or "__pycache__/" in name or not path.is_file():
            continue
        if name.startswith("bin/") and re.match(_SHEBANG, text := path.read_bytes()):
            files[name] = Script(re.sub(_SHEBANG, b"#!/usr/bin/env python3\n", text))
            digest = length = ""
        else:
            files[name] = path
        rows.append((name, digest, length))
        size += int(length or 0)
    record = io.StringIO()
    csv.writer(record, lineterminator="\n").writerows(sorted(rows))
    files[f"{info.name}/RECORD"] = record.getvalue().encode()
    is_pure = bool(re.search(r"^Tag: .*-any\s*$", (info / "WHEEL").read_text("utf-8"), re.MULTILINE))
    return Distribution(normal_name(info.name.partition("-")[0]), files, size, is_pure)
