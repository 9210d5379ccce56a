from pathlib import Path
from typing import Any

import click

from composer.cli.build_options import build_options, build_settings


@click.command()
@build_options
@click.option(
    "--archive",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the images to this OCI archive, and not to a Docker engine.",
)
def command(file: Path, archive: Path | None, **options: Any) -> None:
    """Build an image per component, a blueprint and a Compose file."""
    from composer.workflows.build import build

    deployment = build(file, build_settings(**options), archive)
    for image in dict.fromkeys(service.image for service in deployment.services if service.origin == "built"):
        click.echo(image)
    first = f"`docker load -i {archive}` and then " if archive else ""
    click.echo(f"Built. Run {first}`docker compose up` in {options['out'] or deployment.root}.", err=True)
