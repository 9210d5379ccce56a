"""Reproducible bytecode. A container's root is read-only, so what is not compiled here is compiled at every start."""

import functools
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from composer.build.images.layers import Files
from composer.errors import ComposerError

HOST_PYTHON = "{}.{}".format(*sys.version_info)
# What a process compiled before shows in what it marshals, so the batches must not depend on the number of cores.
_BATCH = 100
_CORES = ThreadPoolExecutor(os.cpu_count())
_COMPILE = """
import _imp, _frozen_importlib_external as external, _pickle, gc, marshal, sys
gc.disable()
sources, flags = _pickle.load(sys.stdin.buffer)
compiled = {}
for name, source in sources:
    try:
        code = compile(source, "/" + name, "exec", dont_inherit=True)
    except Exception:
        continue
    source_hash = _imp.source_hash(int.from_bytes(external.MAGIC_NUMBER, "little"), source)
    header = external.MAGIC_NUMBER + flags.to_bytes(4, "little") + source_hash
    compiled[external.cache_from_source(name)] = header + marshal.dumps(code)
_pickle.dump(compiled, sys.stdout.buffer)
"""
_HASHED, _CHECKED = 1, 2  # PEP 552


@dataclass(frozen=True)
class Compiler:
    executable: str = ""  # empty where this machine has no Python of the image's version
    version: str = ""
    options: tuple[str, ...] = ()

    def for_libraries(self) -> "Compiler":
        """Without the columns that a traceback underlines, which take a twelfth of the bytecode."""
        return Compiler(self.executable, f"{self.version} without columns", ("-X", "no_debug_ranges"))

    def with_bytecode(self, files: Files, checked: bool = False) -> Files:
        return {**files, **self.compile(files, checked)}

    def compile(self, files: Files, checked: bool = False) -> dict[str, bytes]:
        """The .pyc files of `files`. Checked ones give way to a source that is replaced later."""
        sources = [
            (name, entry)
            for name, entry in sorted(files.items())
            if self.executable and name.endswith(".py") and "/tests/" not in name and isinstance(entry, Path | bytes)
        ]
        batches = [sources[start : start + _BATCH] for start in range(0, len(sources), _BATCH)]
        run = functools.partial(self._run, flags=_HASHED | (_CHECKED if checked else 0))
        return {name: code for compiled in _CORES.map(run, batches) for name, code in compiled.items()}

    def _run(self, batch: list[tuple[str, Path | bytes]], flags: int) -> dict[str, bytes]:
        sources = [(name, entry.read_bytes() if isinstance(entry, Path) else entry) for name, entry in batch]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        done = subprocess.run(
            [self.executable, "-S", "-W", "ignore", *self.options, "-c", _COMPILE],
            input=pickle.dumps((sources, flags), protocol=4),
            capture_output=True,
            cwd="/",
            env={**inherited, "PYTHONHASHSEED": "0"},
        )
        if done.returncode:
            raise ComposerError(
                f"{self.executable} failed to compile bytecode:\n{done.stderr.decode(errors='replace')}"
            )
        compiled: dict[str, bytes] = pickle.loads(done.stdout)
        return compiled


@functools.cache
def compiler_for(python: str) -> Compiler:
    if python == HOST_PYTHON:
        return Compiler(sys.executable, sys.version)
    from uv import find_uv_bin

    find = [find_uv_bin(), "python", "find", "--no-project", "--no-python-downloads", f"cpython{python}"]
    executable = subprocess.run(find, capture_output=True, text=True).stdout.strip()
    if not executable:
        return Compiler()
    return Compiler(executable, subprocess.run([executable, "-VV"], capture_output=True, text=True).stdout)
