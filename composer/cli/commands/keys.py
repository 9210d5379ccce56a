from pathlib import Path

import click


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--renew", is_flag=True, help="Make a new authority. No earlier certificate is accepted after a restart.")
def command(file: Path, renew: bool) -> None:
    """Show or renew the keys of a solution's containers.

    It prints the folder that holds ca.pem, cert.pem and key.pem for your own gRPC clients.
    """
    import time

    from composer.deploy.keys import ensure_keys
    from composer.folders import home_of

    keys = ensure_keys(home_of(file), renew=renew)
    click.echo(keys.client)
    click.echo(f"Valid until {time.strftime('%Y-%m-%d', time.gmtime(keys.expires))}.", err=True)
    if renew:
        click.echo(
            "Running containers keep the old keys: run `compose up` again, or export and deploy again.", err=True
        )
