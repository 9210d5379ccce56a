"""The commands that make images, and take them elsewhere."""

from pathlib import Path
from typing import Any

import click

from composer.cli.options import build_options, build_settings, profile_option, tag_option
from composer.deploy import EXPORTS

commands = click.Group()


@commands.command("build")
@build_options
@click.option(
    "--archive",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the images to this OCI archive, and not to a Docker engine.",
)
def build_command(file: Path, archive: Path | None, **options: Any) -> None:
    """Build an image per component, a blueprint and a Compose file."""
    from composer.workflows.build import build

    deployment, folder = build(file, build_settings(**options), archive)
    for image in dict.fromkeys(service.image for service in deployment.services if service.origin == "built"):
        click.echo(image)
    first = f"`docker load -i {archive}` and then " if archive else ""
    click.echo(f"Built. Run {first}`docker compose up` in {options['out'] or folder}.", err=True)


@commands.command("push")
@click.option("--registry", required=True, metavar="HOST/PREFIX", help="Where the images go.")
@tag_option
@build_options
def push_command(file: Path, registry: str, tags: tuple[str, ...], **options: Any) -> None:
    """Push the images, and pin their digests. It needs no Docker.

    Credentials come from `docker login`, or from COMPOSER_REGISTRY_USER and COMPOSER_REGISTRY_PASSWORD.
    """
    from composer.workflows.push import push

    for image in push(file, build_settings(**options), registry, tags).values():
        click.echo(image)


@commands.command("export")
@click.argument("target", type=click.Choice(sorted(EXPORTS)))
@click.option("--registry", default="", metavar="HOST/PREFIX", help="Push the images there first.")
@tag_option
@build_options
def export_command(target: str, file: Path, registry: str, tags: tuple[str, ...], **options: Any) -> None:
    """Write the files for a cluster under build/TARGET."""
    from composer.workflows.export import export

    click.echo(export(target, file, build_settings(**options), registry, tags))


@commands.command("bundle")
@click.option("--registry", default="", metavar="HOST/PREFIX", help="Push the images there, and leave them out.")
@tag_option
@build_options
def bundle_command(file: Path, registry: str, tags: tuple[str, ...], **options: Any) -> None:
    """Write a folder, --out, that runs on a machine with Docker alone."""
    from composer.workflows.bundle import bundle

    if not options["out"]:
        raise click.UsageError("Name the bundle's folder with --out DIR.")
    click.echo(bundle(file, build_settings(**options), registry, tags))


@commands.command("cache")
@click.argument("words", nargs=-1, metavar="[prune] [FILE]")
@click.option("--days", type=click.FloatRange(0), help="With prune: keep what was used since. [default: 30]")
@click.option("--all", "everything", is_flag=True, help="With prune: keep nothing.")
@click.option("--component", metavar="NAME", help="With prune FILE: only this brick's results.")
@profile_option
def cache_command(words: tuple[str, ...], days: float | None, everything: bool, component: str | None) -> None:
    """Show or prune the cache of layers and environments, or the results that the bricks of FILE have kept."""
    prunes, files = "prune" in words, [Path(word) for word in words if word != "prune"]
    if len(files) > 1 or (component and not files) or (not prunes and (everything or component or days is not None)):
        raise click.UsageError("Write `compose cache [FILE]` to show, or `compose cache prune [FILE] [OPTIONS]`.")
    from composer.workflows import caches

    days = 0 if everything else 30 if days is None else days
    if files:
        click.echo(caches.prune_results(files[0], days, component) if prunes else caches.show_results(files[0]))
    else:
        click.echo(caches.prune_builds(days) if prunes else caches.show_builds())
