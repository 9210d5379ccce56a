"""Build times beside hand-written Dockerfiles on BuildKit: six components over three sets of requirements.

Both sides start from the same base, already in the engine, and take their wheels from a local folder.
It needs Docker's buildx plugin, and an engine with no other work: `python benchmarks/build.py`.
`docker builder prune` then frees the rest.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from composer.folders import CONNECTOR_REQUIREMENTS, RUNTIME, RUNTIME_REQUIREMENTS

SETS = {"plain": [], "table": ["numpy", "pandas"], "model": ["scikit-learn"]}
IMPORTS = {"plain": "json", "table": "numpy, pandas", "model": "sklearn"}
COMPONENTS = {f"{kind}{number}": kind for kind in SETS for number in (1, 2)}
EDITED = "plain2"
DOCKERFILE = """\
FROM {base}
COPY requirements.txt /
RUN --mount=from=wheels,target=/wheels python3 -m pip install --no-cache-dir --no-index -f /wheels -r /requirements.txt
COPY broker_runtime /app/broker_runtime
COPY brick.py /app/
CMD ["python3", "/app/brick.py"]
"""


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="composer-benchmark-") as scratch:
        folder = Path(scratch)
        wanted = [*RUNTIME_REQUIREMENTS, *CONNECTOR_REQUIREMENTS, *(name for names in SETS.values() for name in names)]
        run(sys.executable, "-m", "pip", "download", "--dest", folder / "wheels", *wanted)
        ours = Composer(folder)
        theirs = Dockerfiles(folder, ours.base)
        try:
            rows = {"Composer": measure(ours), "Dockerfiles": measure(theirs)}
        finally:
            ours.clean()
            theirs.clean()
    print(f"{'seconds':<14}{'cold':>8}{'no change':>12}{'one edit':>12}")
    for name, (cold, same, edited) in rows.items():
        print(f"{name:<14}{cold:>8.2f}{same:>12.2f}{edited:>12.2f}")
    print(f"The cold build is {rows['Dockerfiles'][0] / rows['Composer'][0]:.1f} times as fast.")


def measure(side: "Composer | Dockerfiles") -> tuple[float, float, float]:
    def timed(edit: int | None = None) -> float:
        if edit is not None:
            side.edited.write_text(f"{brick(EDITED)}EDIT = {edit}\n")
        started = time.perf_counter()
        side.build(only_edited=edit is not None)
        return time.perf_counter() - started

    return timed(), statistics.median(timed() for _ in range(5)), statistics.median(map(timed, range(5)))


class Composer:
    def __init__(self, folder: Path) -> None:
        self.root, self.edited = folder / "solution", folder / "solution" / f"{EDITED}.py"
        config = folder / "uv.toml"
        config.write_text(f"no-index = true\nfind-links = [{json.dumps(str(folder / 'wheels'))}]\n")
        caches = {"COMPOSER_CACHE": str(folder / "cache"), "UV_CACHE_DIR": str(folder / "uv")}
        self.env = {**os.environ, **caches, "UV_CONFIG_FILE": str(config)}
        self.root.mkdir()
        for name in COMPONENTS:
            (self.root / f"{name}.py").write_text(brick(name))
        components = {name: {"brick": f"{name}.py", "requirements": SETS[kind]} for name, kind in COMPONENTS.items()}
        solution = {"name": "benchmark", "components": components, "connections": [" -> ".join(COMPONENTS)]}
        (self.root / "solution.json").write_text(json.dumps(solution))
        self.base = run(sys.executable, "-c", LOAD_BASE, env=self.env).strip()
        self.images: list[str] = []

    def build(self, only_edited: bool) -> None:
        command = (sys.executable, "-m", "composer", "build", self.root / "solution.json", "--base-image", self.base)
        self.images = run(*command, env=self.env).split()

    def clean(self) -> None:
        subprocess.run(["docker", "rmi", *self.images], capture_output=True)


# A mark of its own keeps the engine and BuildKit from reusing any layer of an earlier run.
LOAD_BASE = f"""
from composer.build.images import base, bytecode, engine, image, layers, lock, platforms, host_base, survey
import pathlib
architecture = platforms.host_architecture()
host = host_base.host_image(bytecode.HOST_PYTHON, architecture)
mark = layers.write_layer("mark", {{"mark": b"{uuid.uuid4().hex}"}})
name = "localhost/composer-benchmark/base:1"
engine.connect().load(name, image.Image(architecture, host.settings, (*host.layers, mark)))
found = base.Bases(lock.Lock(pathlib.Path("unused"))).find(name, "", architecture)
survey.stdlib_bytecode(found.image, bytecode.compiler_for(found.python))
print(name)
"""


class Dockerfiles:
    def __init__(self, folder: Path, base: str) -> None:
        self.folder, self.base, self.edited = folder, base, folder / EDITED / "brick.py"
        (folder / "wheels" / "Dockerfile").write_text("FROM scratch\nCOPY *.whl /\n")
        self.docker_build("wheels", folder / "wheels")
        for name, kind in COMPONENTS.items():
            shutil.copytree(RUNTIME, folder / name / RUNTIME.name, ignore=shutil.ignore_patterns("__pycache__"))
            (folder / name / "brick.py").write_text(brick(name))
            (folder / name / "requirements.txt").write_text("\n".join((*RUNTIME_REQUIREMENTS, *SETS[kind])))
            text = DOCKERFILE.format(base=base).replace("from=wheels", f"from={tag('wheels')}")
            (folder / name / "Dockerfile").write_text(text)

    def build(self, only_edited: bool) -> None:
        with ThreadPoolExecutor(len(COMPONENTS)) as pool:
            list(pool.map(lambda it: self.docker_build(it, self.folder / it), [EDITED] if only_edited else COMPONENTS))

    def docker_build(self, name: str, context: Path) -> None:
        run("docker", "build", "--tag", tag(name), context, env={**os.environ, "DOCKER_BUILDKIT": "1"})

    def clean(self) -> None:
        subprocess.run(["docker", "rmi", *map(tag, [*COMPONENTS, "wheels"]), self.base], capture_output=True)


def brick(name: str) -> str:
    is_first = name == next(iter(COMPONENTS))
    body = "def process():\n    yield {}\n" if is_first else "def process(packet):\n    return packet\n"
    return f"import {IMPORTS[COMPONENTS[name]]}\n\n{body}"


def tag(name: str) -> str:
    return f"localhost/composer-benchmark/{name}:1"


def run(*command: str | Path, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return done.stdout


if __name__ == "__main__":
    main()
