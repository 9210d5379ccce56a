from pathlib import Path

import click


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--renew", is_flag=True, help="Make a new token. The old one is refused after a restart.")
def command(file: Path, renew: bool) -> None:
    """Show or renew the token of a solution's endpoints.

    It is the same for local runs, containers and exports.
    """
    from composer.check.planning import plan
    from composer.deploy.token import ensure_token, needs_token
    from composer.errors import UsageError

    planned = plan(file)
    if not needs_token(planned.blueprint):
        raise UsageError(f'{file} has no generated token: that is for an endpoint with neither "token" nor "public".')
    click.echo(ensure_token(planned.home, renew).read_text().strip())
    if renew:
        click.echo("A running solution keeps the old token: start it again, or export and deploy again.", err=True)
