import click


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "fish", "zsh"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script for shell completion.

    For bash, add this to ~/.bashrc:  eval "$(compose completion bash)"
    """
    from click.shell_completion import get_completion_class

    completion = get_completion_class(shell)
    assert completion
    click.echo(completion(context.find_root().command, {}, "compose", "_COMPOSE_COMPLETE").source())
