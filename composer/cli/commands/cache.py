import click


@click.group(invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """Show or prune the cache of layers and environments."""
    if context.invoked_subcommand:
        return
    from composer.build.images.cache import sizes
    from composer.build.images.progress import size_text
    from composer.folders import cache_folder

    found = sizes()
    click.echo(cache_folder())
    for kind, size in {**found, "total": sum(found.values())}.items():
        click.echo(f"{kind:<14}{size_text(size):>10}")


@command.command()
@click.option("--days", type=click.FloatRange(0), default=30, show_default=True, help="Keep what was used since.")
@click.option("--all", "everything", is_flag=True, help="Keep nothing.")
def prune(days: float, everything: bool) -> None:
    """Remove what has not been used lately."""
    from composer.build.images import cache
    from composer.build.images.progress import size_text

    click.echo(f"Freed {size_text(cache.prune(0 if everything else days))}.")
