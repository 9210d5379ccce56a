from pathlib import Path
from typing import Any

import click

from composer.cli.build_options import build_options, build_settings, tag_option
from composer.deploy import EXPORTS


@click.command()
@click.argument("target", type=click.Choice(sorted(EXPORTS)))
@click.option("--registry", default="", metavar="HOST/PREFIX", help="Push the images there first.")
@tag_option
@build_options
def command(target: str, file: Path, registry: str, tags: tuple[str, ...], **options: Any) -> None:
    """Write the files for a cluster under build/TARGET."""
    from composer.workflows.export import export

    click.echo(export(target, file, build_settings(**options), registry, tags))
