import click


@click.command("schema")
@click.option("--markdown", is_flag=True, help="Print the same as a reference page.")
def command(markdown: bool) -> None:
    """Print the JSON Schema of a solution file, for editors."""
    import json

    from composer.spec.json_schema import solution_schema
    from composer.spec.reference import reference

    click.echo(reference().rstrip() if markdown else json.dumps(solution_schema(), indent=2))
