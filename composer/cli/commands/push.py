from pathlib import Path
from typing import Any

import click

from composer.cli.build_options import build_options, build_settings, tag_option


@click.command()
@click.option("--registry", required=True, metavar="HOST/PREFIX", help="Where the images go.")
@tag_option
@build_options
def command(file: Path, registry: str, tags: tuple[str, ...], **options: Any) -> None:
    """Push the images, and pin their digests. It needs no Docker.

    Credentials come from `docker login`, or from COMPOSER_REGISTRY_USER and COMPOSER_REGISTRY_PASSWORD.
    """
    from composer.workflows.push import push

    for image in push(file, build_settings(**options), registry, tags).values():
        click.echo(image)
