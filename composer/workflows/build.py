"""`compose build`: from a solution to wrappers, images, a blueprint and a Compose file."""

import sysconfig
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path

from composer.build.codegen.stage import stage
from composer.build.images import archive, store
from composer.build.images.assemble import Assembled, Assembler
from composer.build.images.context import write_context
from composer.build.images.image import Image
from composer.build.images.load import Loader
from composer.build.images.lock import Lock
from composer.build.images.platforms import parse_platforms
from composer.build.images.progress import say
from composer.build.images.recipe import Recipe, recipes
from composer.check.plan import Plan
from composer.check.planning import plan as make_plan
from composer.deploy import compose, names
from composer.deploy.deployment import Deployment
from composer.errors import UsageError
from composer.generated import write_if_changed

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
    """A solution that is checked and staged, and whose images can be assembled."""

    def __init__(self, source: Path | Plan, settings: BuildSettings) -> None:
        self._architectures = parse_platforms(settings.platform)
        self.plan: Plan = source if isinstance(source, Plan) else make_plan(source)
        if self.plan.unbuildable:
            raise UsageError(self.plan.unbuildable)
        for notice in self.plan.notices:
            say(notice)
        self.out = settings.out.absolute() if settings.out else self.plan.root
        compose.check_folder(self.plan, self.out)
        self._lock = Lock(self.plan.file, settings.update, settings.locked)
        self._assembler = Assembler(self.plan.root, self._lock, settings.base_image)
        write_if_changed(self.plan.home.parent / ".gitignore", b"*\n")
        self._recipes = self._stage(settings)
        self.repositories = names.legal_names(self._recipes)
        self.name = names.solution_name(self.plan.blueprint.name)
        # No registry but this machine's is ever asked for a name under localhost/.
        self.local_prefix = f"localhost/{self.name}-{names.solution_id(self.plan.file)}"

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

    def _stage(self, settings: BuildSettings) -> dict[str, Recipe]:
        return recipes(self.plan, stage(self.plan, self.out / "build"), self.out / "build", settings.labels)

    def _assemble(self, recipe: Recipe) -> tuple[str, list[Image], Assembled]:
        variants = [self._assembler.assemble(recipe, architecture) for architecture in self._architectures]
        images = [variant.image for variant in variants]
        native = variants[images.index(archive.native(images))]
        write_context(recipe, native)
        return recipe.part.name, images, native


def build(path: Path, settings: BuildSettings, to_archive: Path | None = None) -> Deployment:
    job = Build(path, settings)
    images = write_archive(job, to_archive) if to_archive else load(job)
    return compose.write(job.plan, images, job.out)


def load(job: Build) -> dict[str, str]:
    """Put the images in the engine, each while the next is still being assembled, and return their names."""
    loader = Loader(job.local_prefix)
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
