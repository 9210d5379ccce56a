import click


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of a solution file, for editors."""
    import json

    from composer.spec.json_schema import solution_schema

    click.echo(json.dumps(solution_schema(), indent=2))
