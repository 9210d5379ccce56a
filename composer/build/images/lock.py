"""The lock file: the base by digest, every requirement by hash, and models by commit. It is meant to be committed."""

import re
import threading
from collections.abc import Callable, Collection
from pathlib import Path

import msgspec
from msgspec import Struct

from broker_runtime.system.text import read_text
from composer.errors import UsageError
from composer.generated import write_if_changed

FORMAT_VERSION = 1
_BOUNDED = re.compile(r"([\w.-]+)(\[[\w,]+\])?>=(\d+(?:\.\d+)*)")


class Pin(Struct, frozen=True, omit_defaults=True):
    name: str
    version: str = ""
    hashes: tuple[str, ...] = ()
    source: str = ""  # a URL, or a path from the solution's folder; empty for a package of an index
    source_only: bool = False  # has no wheel for the platform
    stamp: str = ""  # of what a local package says about its own requirements


class Wanted(Struct, frozen=True, order=True):
    requirements: tuple[str, ...]
    python: str
    platform: str  # as uv names it


class Resolution(Struct):
    wanted: Wanted
    pins: tuple[Pin, ...]


class _LockFile(Struct):
    composer_lock: int
    bases: dict[str, str] = {}
    resolutions: list[Resolution] = []
    models: dict[str, str] | msgspec.UnsetType = msgspec.UNSET


class Lock:
    """`update` forgets what the file says, and `frozen` refuses to change it. A `shared` one serves profiles."""

    def __init__(self, solution: Path, update: bool = False, frozen: bool = False, shared: bool = False) -> None:
        self.path = solution.with_suffix(".lock")
        stored = self._stored = self._read()
        self.updating, self.frozen = update, frozen
        self._bases = {} if update else stored.bases
        self._pins = {} if update else {resolution.wanted: resolution.pins for resolution in stored.resolutions}
        self._models: dict[str, str] = {}  # those that were asked for
        self._others_models = (stored.models or {}) if shared else {}
        self._earlier = [pin for pins in self._pins.values() for pin in pins]
        self._used = {wanted.requirements for wanted in self._pins if shared}
        self._resolving: dict[str | Wanted, threading.Lock] = {}

    def knows(self, base: str) -> bool:
        return base in self._bases

    def base(self, name: str, look_up: Callable[[], str]) -> str:
        with self._resolving.setdefault(name, threading.Lock()):
            if name not in self._bases:
                self._may_change(f"the base {name}")
                self._bases[name] = look_up()
            return self._bases[name]

    def note_local_base(self, name: str, digest: str) -> None:
        """A base that is in no registry cannot be fetched by its digest, so the lock follows it."""
        if self._bases.get(name) != digest:
            self._may_change(f"the base {name} as it is on this machine")
        self._bases[name] = digest

    def model(self, name: str, look_up: Callable[[], str]) -> str:
        if name not in self._models:
            pinned = None if self.updating else (self._stored.models or {}).get(name)
            if not pinned:
                self._may_change(f"the model {name}")
            self._models[name] = pinned or look_up()
        return self._models[name]

    def save_models(self) -> None:
        """And leave all else as it is."""
        models = dict(sorted((self._others_models | self._models).items()))
        if models != self._stored.models:
            self._write(msgspec.structs.replace(self._stored, models=models))

    def pins(
        self, wanted: Wanted, holds: Callable[[Pin], bool], resolve: Callable[[Collection[Pin]], tuple[Pin, ...]]
    ) -> tuple[Pin, ...]:
        """`resolve` gets the pins that were locked before, so that it moves no version without need."""
        with self._resolving.setdefault(wanted, threading.Lock()):
            if wanted not in self._pins:
                self._carry_over(wanted.requirements)
            if wanted not in self._pins or not all(map(holds, self._pins[wanted])):
                self._may_change(f"{', '.join(wanted.requirements)} for Python {wanted.python} on {wanted.platform}")
                self._pins[wanted] = resolve(self._earlier)
            self._used.add(wanted.requirements)
            return self._pins[wanted]

    def save(self) -> None:
        """Keeps other platforms' pins, and the bases of builds that named another."""
        kept = [Resolution(*entry) for entry in sorted(self._pins.items()) if entry[0].requirements in self._used]
        self._write(_LockFile(FORMAT_VERSION, dict(sorted(self._bases.items())), kept, self._stored.models))

    def _write(self, content: _LockFile) -> None:
        if not self.frozen:
            write_if_changed(self.path, msgspec.json.format(msgspec.json.encode(content), indent=2) + b"\n")

    def _carry_over(self, requirements: tuple[str, ...]) -> None:
        """Pins outlast a new lower bound that they meet, as when Composer raises one of its own."""
        for earlier, pins in self._pins.copy().items():
            if _unbounded(earlier.requirements) == _unbounded(requirements) and _meet_bounds(pins, requirements):
                self._pins.setdefault(Wanted(requirements, earlier.python, earlier.platform), pins)

    def _may_change(self, what: str) -> None:
        if self.frozen:
            problem = f"does not pin {what}" if self.path.exists() else "is missing"
            raise UsageError(f"{self.path.name} {problem}. Build once without --locked, and commit it.")

    def _read(self) -> _LockFile:
        try:
            stored = msgspec.json.decode(read_text(self.path), type=_LockFile)
        except FileNotFoundError:
            return _LockFile(FORMAT_VERSION)
        except ValueError as error:
            raise UsageError(
                f"{self.path} is not a lock file of Composer ({error}). Mend it or move it away."
            ) from None
        if stored.composer_lock > FORMAT_VERSION:
            formats = f"has format {stored.composer_lock}, and this Composer reads up to {FORMAT_VERSION}"
            raise UsageError(f"{self.path} {formats}. Upgrade it.")
        return stored


def _unbounded(requirements: tuple[str, ...]) -> list[str]:
    return [line.partition(">=")[0] if _BOUNDED.fullmatch(line) else line for line in requirements]


def _meet_bounds(pins: tuple[Pin, ...], requirements: tuple[str, ...]) -> bool:
    from packaging.utils import canonicalize_name
    from packaging.version import Version

    versions = {pin.name: pin.version for pin in pins}
    bounds = filter(None, map(_BOUNDED.fullmatch, requirements))
    return all(Version(versions.get(canonicalize_name(it[1])) or "0") >= Version(it[3]) for it in bounds)
