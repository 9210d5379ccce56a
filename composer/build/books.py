"""The images of a book or a channel: those of its solutions' components, and one of its own."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from broker_runtime.books.programme import LEDGER
from broker_runtime.builtin.net import kafka
from broker_runtime.data.blueprint import CONNECTOR
from composer.build.codegen.stage import stage
from composer.build.images.recipe import ImageRecipe, connector_recipe, recipes, standard_labels
from composer.check.book_plan import BookPlan

KEEPER = "keeper"  # the book's own image: gates, commands that name no image, and every solution's connector
_SCHEDULE_REQUIREMENTS = ("cronsim>=2.7", "tzdata")


def image_key(application: str, component: str) -> str:
    return f"{application}.{component}"


def folder_of(application: str) -> str:
    """From a build's output folder."""
    return f"build/applications/{application}"


def book_recipes(book: BookPlan, out: Path, labels: Mapping[str, str]) -> dict[str, ImageRecipe]:
    found = {KEEPER: _keeper(book, out, labels)}
    for name, plan in book.plans.items():
        folder = out / folder_of(name)
        own = recipes(plan, stage(plan, folder), folder, labels)
        found |= {image_key(name, part): own[part] for part in own if part != CONNECTOR}
    return {key: replace(recipe, part=replace(recipe.part, name=key)) for key, recipe in found.items()}


def _keeper(book: BookPlan, out: Path, labels: Mapping[str, str]) -> ImageRecipe:
    plans = list(book.plans.values())
    connector = connector_recipe(plans, out / "build" / KEEPER, {**standard_labels(book.name, CONNECTOR), **labels})
    needs = list(connector.runtime_requirements)
    needs += _SCHEDULE_REQUIREMENTS if any(it.timetable for it in book.applications) else ()
    needs += kafka.REQUIREMENTS if book.programme.topics else ()
    return replace(connector, runtime_requirements=tuple(needs), volumes=(*connector.volumes, LEDGER[1:]))
