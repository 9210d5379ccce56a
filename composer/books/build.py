"""`build`, `push` and `export` of a book: one build, with one lock, of all its solutions and its own image."""

import importlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from broker_runtime.books.programme import LEDGER
from broker_runtime.builtin.net import kafka
from broker_runtime.data.blueprint import CONNECTOR
from composer.books import compose_file
from composer.books.checking import check_book
from composer.books.containers import KEEPER, image_key, own_plan, refuse_if_any
from composer.books.model import Book
from composer.books.starting import notices
from composer.build.codegen.stage import stage
from composer.build.images.progress import say
from composer.build.images.recipe import Recipe, recipes
from composer.errors import UsageError
from composer.workflows.build import Build, BuildSettings, load, write_archive
from composer.workflows.export import images_for_export
from composer.workflows.push import send

_CLUSTERS = ("kubernetes", "swarm")
_SCHEDULE_REQUIREMENTS = ("cronsim>=2.7", "tzdata")


class BookBuild(Build):
    def __init__(self, book: Book, settings: BuildSettings) -> None:
        self.book = book
        super().__init__(own_plan(book), settings)

    def _stage(self, settings: BuildSettings) -> dict[str, Recipe]:
        found = {KEEPER: self._keeper(settings)}
        for name, plan in self.book.plans.items():
            folder = compose_file.folder_of(self.out, name)
            own = recipes(plan, stage(plan, folder), folder, settings.labels)
            found |= {image_key(name, part): own[part] for part in own if part != CONNECTOR}
        return {key: replace(recipe, part=replace(recipe.part, name=key)) for key, recipe in found.items()}

    def _keeper(self, settings: BuildSettings) -> Recipe:
        connector = recipes(self.plan, {}, self.out / "build", settings.labels)[CONNECTOR]
        needs = list(connector.runtime_requirements)
        needs += _SCHEDULE_REQUIREMENTS if any(it.timetable for it in self.book.applications) else ()
        needs += kafka.REQUIREMENTS if self.book.programme.topics else ()
        context, volumes = self.out / "build" / KEEPER, (*connector.volumes, LEDGER[1:])
        return replace(connector, context=context, runtime_requirements=tuple(needs), volumes=volumes)


def for_compose(path: Path, settings: BuildSettings) -> BookBuild:
    book = check_book(path, for_this_machine=False)
    compose_file.check(book)
    refuse_if_any(book)
    for notice in notices(book):
        say(notice)
    return BookBuild(book, settings)


def build(path: Path, settings: BuildSettings, to_archive: Path | None = None) -> dict[str, str]:
    job = for_compose(path, settings)
    images = write_archive(job, to_archive) if to_archive else load(job)
    compose_file.write(job.book, images, job.out)
    return images


def push(path: Path, settings: BuildSettings, registry: str, tags: Sequence[str] = ()) -> dict[str, str]:
    job = for_compose(path, settings)
    pinned = send(job, registry, tags)
    compose_file.write(job.book, pinned, job.out)
    return pinned


def export(target: str, path: Path, settings: BuildSettings, registry: str = "", tags: Sequence[str] = ()) -> str:
    """Returns what to do next."""
    if target not in _CLUSTERS:
        raise UsageError(f"{target} has no books or channels. Export each solution by itself.")
    book, writer = check_book(path, for_this_machine=False), importlib.import_module(f"composer.books.{target}")
    writer.check(book)
    refuse_if_any(book)
    for notice in notices(book, single_machine=False):
        say(notice)
    job = BookBuild(book, settings)
    folder = job.out / "build" / target
    return f"Wrote {folder}. To run it:\n{writer.write(book, images_for_export(job, registry, tags), folder)}"
