"""`compose build`: from a solution or a book to wrappers, images, a blueprint and a Compose file."""

import os
import sysconfig
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from pathlib import Path

from broker_runtime.data.blueprint import CONNECTOR
from composer.build.codegen.stage import stage
from composer.build.images import archive, store
from composer.build.images.assemble import Assembled, Assembler
from composer.build.images.context import write_context
from composer.build.images.image import Image
from composer.build.images.load import ImageLoader
from composer.build.images.lock import Lock
from composer.build.images.platforms import parse_platforms
from composer.build.images.recipe import ImageRecipe, recipes
from composer.build.models import fetch_models
from composer.check.plan import Plan
from composer.deploy import names
from composer.deploy.description.service import Deployment
from composer.deploy.docker import compose
from composer.deploy.graphene import tgif
from composer.errors import UsageError
from composer.folders import home_of
from composer.generated import write_if_changed
from composer.selection import env_file_in, profile
from composer.workflows.validate import checked

_AT_ONCE = 8  # components


@dataclass(frozen=True)
class BuildSettings:
    out: Path | None = None
    base_image: str = ""
    platform: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    update: bool = False
    locked: bool = False


class Build:
    """A solution or a book that is checked and staged, and whose images can be assembled under one lock."""

    def __init__(self, path: Path, settings: BuildSettings, target: str = "compose") -> None:
        self.architectures = parse_platforms(settings.platform)
        subject = self.subject = checked(path, target)
        if isinstance(subject, Plan) and subject.unbuildable:
            raise UsageError(subject.unbuildable)
        if isinstance(subject, Plan) and target == "graphene":  # its orchestrator calls each component by itself
            for node in subject.blueprint.nodes:
                node.together = ""
        self.out = settings.out.absolute() if settings.out else _usual_folder(subject.file, target)
        compose.check_folder(subject.file, self.out)
        for plan in [subject] if isinstance(subject, Plan) else subject.plans.values():
            if plan.names_models:
                fetch_models(plan, settings.update, settings.locked)
        self._lock = Lock(
            subject.file, settings.update, settings.locked, isinstance(subject, Plan) and subject.has_profiles
        )
        self._assembler = Assembler(subject.root, self._lock, settings.base_image)
        write_if_changed(subject.home.parent / ".gitignore", b"*\n")
        self._recipes = self._stage(settings.labels)
        if target == "bundle":  # its connector issues the keys
            connector = self._recipes[CONNECTOR]
            needs = (*connector.runtime_requirements, "cryptography>=43")
            self._recipes[CONNECTOR] = replace(connector, runtime_requirements=needs)
        self.repositories = names.legal_names(self._recipes)
        self.name = names.solution_name(subject.name)
        # No registry but this machine's is ever asked for a name under localhost/.
        self.local_prefix = f"localhost/{self.name}-{names.solution_id(subject.file)}"

    def images(self) -> dict[str, list[Image]]:
        made = {name: variants for name, variants, _ in self.assemble()}
        return {name: made[name] for name in self._recipes}

    def assemble(self) -> Iterator[tuple[str, list[Image], Assembled]]:
        """As each component is ready: its name, its images, and the one among them that is for this machine."""
        sysconfig.get_config_vars()  # finding uv needs them, and their first use is not safe among threads
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            for done in as_completed([pool.submit(self._assemble, recipe) for recipe in self._recipes.values()]):
                yield done.result()
        finally:
            pool.shutdown(cancel_futures=True)
        self._lock.save()

    def local_name(self, component: str, image: Image) -> str:
        return f"{self.local_prefix}/{self.repositories[component]}:{store.short(image.id)}"

    def _stage(self, labels: Mapping[str, str]) -> dict[str, ImageRecipe]:
        if isinstance(self.subject, Plan):
            return recipes(self.subject, stage(self.subject, self.out / "build"), self.out / "build", labels)
        from composer.build.books import book_recipes

        return book_recipes(self.subject, self.out, labels)

    def _assemble(self, recipe: ImageRecipe) -> tuple[str, list[Image], Assembled]:
        variants = [self._assembler.assemble(recipe, architecture) for architecture in self.architectures]
        images = [variant.image for variant in variants]
        native = variants[images.index(archive.native(images))]
        write_context(recipe, native)
        return recipe.part.name, images, native


def _usual_folder(file: Path, target: str) -> Path:
    """build/COMPONENT is a build context, and no component's name holds a dot."""
    if target == "bundle":
        return home_of(file) / "bundle"
    return file.parent / "build" / f"profile.{profile()}" if profile() else file.parent


def build(path: Path, settings: BuildSettings, to_archive: Path | None = None) -> tuple[Deployment, Path]:
    """Also the folder of its Compose file."""
    job = Build(path, settings)
    images = write_archive(job, to_archive) if to_archive else load(job)
    return write_compose_file(job, images), job.out


def write_compose_file(job: Build, images: Mapping[str, str]) -> Deployment:
    if isinstance(job.subject, Plan):
        tgif.write_all(job.subject.blueprint, images, job.out / "build")
    if profile() and job.out == _usual_folder(job.subject.file, "compose"):  # Compose looks only beside its own file
        (link := job.out / ".env").unlink(missing_ok=True)
        link.symlink_to(os.path.relpath(env_file_in(job.subject.root), job.out))
    return compose.write(job.subject, images, job.out)


def load(job: Build) -> dict[str, str]:
    """Put the images in the engine, each while the next is still being assembled, and return their names."""
    loader = ImageLoader(job.local_prefix)
    named = {}
    for component, _, native in job.assemble():
        named[component] = job.local_name(component, native.image)
        loader.load(named[component], native)
    loader.remove_all_but(set(named.values()))
    return named


def write_archive(job: Build, path: Path) -> dict[str, str]:
    archive.check_archive(path)
    images = compress(job.images())
    named = {component: job.local_name(component, archive.native(variants)) for component, variants in images.items()}
    archive.write_archive(path, {named[component]: variants for component, variants in images.items()})
    return named


def compress(images: Mapping[str, list[Image]]) -> dict[str, list[Image]]:
    with ThreadPoolExecutor() as pool:
        done = pool.map(lambda variants: [image.compressed() for image in variants], images.values())
        return dict(zip(images, done, strict=True))
