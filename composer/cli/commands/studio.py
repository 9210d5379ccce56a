from pathlib import Path

import click


@click.command("studio")
@click.argument("file", type=click.Path(path_type=Path), default="solution.json")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, any free one.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def command(file: Path, port: int, no_browser: bool) -> None:
    """Open FILE in the visual editor. A new one is written when you save."""
    import signal
    import threading
    import webbrowser
    from contextlib import suppress

    from composer.studio.server import Studio
    from composer.studio.storage import file_to_open

    for stop_signal in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop_signal, signal.default_int_handler)
    with suppress(KeyboardInterrupt), Studio(file_to_open(file), port) as studio:
        click.echo(f"The studio is at {studio.origin}/{studio.token}/")
        click.echo("Ctrl-C closes it, and stops what it is running.", err=True)
        if not no_browser:
            threading.Thread(target=webbrowser.open, args=[f"{studio.origin}/{studio.ticket}/"], daemon=True).start()
        studio.serve_forever()
