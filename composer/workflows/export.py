"""`compose export`: write the files that another engine runs the solution or the book from."""

import pkgutil
from collections.abc import Sequence
from pathlib import Path

from composer.build.images.archive import native
from composer.build.images.progress import say
from composer.deploy import EXPORTS
from composer.workflows.build import Build, BuildSettings, load
from composer.workflows.push import pushed_before, send


def export(target: str, path: Path, settings: BuildSettings, registry: str = "", tags: Sequence[str] = ()) -> str:
    """Returns what to do next."""
    job = Build(path, settings, target)
    registry = registry or (target == "kubernetes" and job.subject.kubernetes.registry) or ""
    images = send(job, registry, tags) if registry else pushed_before(job) or _unpushed(job)
    write, folder = pkgutil.resolve_name(EXPORTS[target]), folder_of(job, target)
    more = {"architectures": job.architectures} if target == "kubernetes" else {}
    return f"Wrote {folder}. To run it:\n{write(job.subject, images, folder, **more)}"


def folder_of(job: Build, target: str) -> Path:
    """build/COMPONENT is a build context, and no component's name holds a dot."""
    taken = target in (name.lower() for name in job.repositories)
    return job.out / "build" / (f"{target}.export" if taken else target)


def _unpushed(job: Build) -> dict[str, str]:
    from composer.build.images.engine import find_engine

    say("These images are in no registry, so no other machine can run them. Add --registry HOST/PREFIX to push them.")
    if find_engine():
        return load(job)
    return {component: job.local_name(component, native(variants)) for component, variants in job.images().items()}
