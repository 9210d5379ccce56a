"""Requirements as the user wrote them, resolved and unpacked by uv for the image's platform.

uv runs in the solution's folder, so its usual settings choose the index. Credentials reach it by a pipe, not a file.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from broker_runtime.system import variables
from composer.build.images import store
from composer.build.images.lock import Lock, Pin, Wanted
from composer.errors import UsageError

_CREDENTIALS = re.compile(r"(?<=://)(?!git@)[^/\s]+@")
_WHEELS_ONLY = ("--only-binary", ":all:")
_INDEX_OPTION = r"(-i|-f|--index-url|--extra-index-url|--find-links|--no-index|--trusted-host)\b"


class UvFailed(UsageError):
    pass


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub("", text)


@dataclass(frozen=True)
class Requirements:
    component: str
    own: tuple[str, ...]
    runtime: tuple[str, ...]
    root: Path
    python: str
    platform: str

    @property
    def index_options(self) -> list[str]:
        return [line for line in self.own if re.match(_INDEX_OPTION, line)]

    def pins(self, lock: Lock) -> tuple[Pin, ...]:
        lines = tuple(dict.fromkeys(map(self._portable, (*self.own, *self.runtime))))
        return lock.pins(Wanted(lines, self.python, self.platform), self._holds, self._resolve)

    def local_path(self, pin: Pin) -> Path | None:
        return (self.root / pin.source).resolve() if pin.source and "://" not in pin.source else None

    def line(self, pin: Pin, source: str = "") -> str:
        """The pin as a line of a requirements file, with the credentials that its URL needs."""
        if path := self.local_path(pin):
            source = source or f"file://{quote(str(path))}"
        elif pin.source:
            origin = pin.source.split("/")[2]
            logins = (found for own in self.own for found in re.findall(rf"://([^/\s]+@){re.escape(origin)}/", own))
            source = pin.source.replace("://", f"://{next(logins, '')}", 1)
        wanted = f"{pin.name} @ {source}" if source else f"{pin.name}=={pin.version}"
        return " \\\n    ".join((wanted, *(f"--hash={digest}" for digest in pin.hashes)))

    def unpack(self, pins: Collection[Pin], folder: Path) -> None:
        # uv would reuse its last build of a local package whose code alone has changed.
        fresh = [f"--refresh-package={pin.name}" for pin in pins if self.local_path(pin)]
        wheels_only = () if any(pin.source_only for pin in pins) else _WHEELS_ONLY
        lines = (*self.index_options, *map(self.line, pins))
        self._uv(lines, "install", "--no-deps", "--target", str(folder), *wheels_only, *fresh, "-r")

    def _resolve(self, earlier: Collection[Pin]) -> tuple[Pin, ...]:
        try:
            return self._compile(earlier, *_WHEELS_ONLY)
        except UvFailed:
            return self._compile(earlier)

    def _compile(self, earlier: Collection[Pin], *options: str) -> tuple[Pin, ...]:
        import tomllib

        with tempfile.TemporaryDirectory(dir=store.folder("drafts")) as folder:
            # uv keeps to the versions that it finds in its output file.
            output = Path(folder, "pylock.toml")
            known = {(pin.name, pin.version) for pin in earlier if not pin.source}
            kept = "".join(f'[[packages]]\nname = "{name}"\nversion = "{version}"\n' for name, version in known)
            output.write_text(f'lock-version = "1.0"\ncreated-by = "composer"\n{kept or "packages = []"}')
            self._uv((*self.own, *self.runtime), "compile", "--output-file", str(output), *options)
            return tuple(self._pin(package, Path(folder)) for package in tomllib.loads(output.read_text())["packages"])

    def _pin(self, package: dict[str, Any], folder: Path) -> Pin:
        direct = package.get("directory") or package.get("archive") or package.get("vcs") or {}
        files = package.get("wheels") or [direct or package["sdist"]]
        hashes = sorted({f"sha256:{it['hashes']['sha256']}" for it in files if "sha256" in it.get("hashes", ())})
        source, stamp = self._unexpanded(without_credentials(direct.get("url", ""))), ""
        if "vcs" in package:
            source = f"{direct['type']}+{source}@{direct['commit-id']}"
        elif "path" in direct or source.startswith("file://"):
            path = (folder / direct.get("path", unquote(source.removeprefix("file://")))).resolve()
            source, stamp = os.path.relpath(path, self.root), _stamp(path)
        if "subdirectory" in direct:
            source += f"#subdirectory={direct['subdirectory']}"
        has_wheel = "wheels" in package or source.endswith(".whl")
        return Pin(package["name"], package.get("version", ""), tuple(hashes), source, not has_wheel, stamp)

    def _unexpanded(self, url: str) -> str:
        """uv fills in the variables of a URL, and they may be tokens."""
        for line in self.own:
            for name, _ in variables.references(without_credentials(line)):
                url = url.replace(os.environ[name], f"${{{name}}}") if os.environ.get(name) else url
        return url

    def _holds(self, pin: Pin) -> bool:
        path = self.local_path(pin)
        return path is None or _stamp(path) == pin.stamp

    def _portable(self, line: str) -> str:
        """The same on every machine and in every folder."""
        if line.startswith("-c /"):
            line += f" # {_stamp(Path(line.removeprefix('-c ')))}"
        line = without_credentials(line).replace("file://", "")
        line = line.replace(str(self.root), ".").replace(quote(str(self.root)), ".")
        return re.sub(r"(?<![^\s=])/[^\s\[;]+", lambda found: os.path.relpath(found[0], self.root), line)

    def _uv(self, lines: Iterable[str], *arguments: str) -> None:
        from uv import find_uv_bin

        target = ("--python", sys.executable, "--python-version", self.python, "--python-platform", self.platform)
        command = [find_uv_bin(), "--quiet", "--color=never", "pip", *arguments, "-", *target]
        done = subprocess.run(command, input="\n".join(lines), cwd=self.root, capture_output=True, text=True)
        if done.returncode:
            raise UvFailed(
                f"{self.component}: the requirements cannot be met for Python {self.python} on {self.platform}.\n"
                f"{without_credentials(done.stderr).rstrip()}\n"
                f"Beside the component's own, Composer's runtime needs {', '.join(self.runtime)}."
            )


def _stamp(path: Path) -> str:
    files = (path, *(path / name for name in ("pyproject.toml", "setup.py", "setup.cfg")))
    return store.short(store.digest_of(b"".join(file.read_bytes() for file in files if file.is_file())))
