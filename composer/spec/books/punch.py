"""What Punch's own commands mean here."""

from broker_runtime.system.wording import quoted
from composer.spec.books.keys import ApplicationKeys

_ENGINES = {"storm": "Storm", "spark": "Spark", "pyspark": "PySpark"}
_TOOLS = {
    "planctl": "a Punch plan",
    "channels-monitoring": "Punch's monitoring service",
    "platform-monitoring": "Punch's monitoring service",
    "elasticsearch-housekeeping": "Punch's housekeeping service",
    "archives-housekeeping": "Punch's housekeeping service",
}
PUNCHLINECTL = "punchlinectl"
INSTEAD = 'Give it a "solution" or a "command" that does its work.'


def punchline(keys: ApplicationKeys) -> str:
    """The file of `punchlinectl start --punchline FILE`."""
    starts = keys.command == PUNCHLINECTL and "start" in keys.args
    return _option(keys.args, "--punchline", "-p") if starts else ""


def foreign(keys: ApplicationKeys) -> tuple[str, str] | None:
    """For an application that only Punch can run, the key that shows it and what it is."""
    key, runtime = ("runtime", keys.runtime) if keys.runtime else ("type", keys.type)
    if engine := _ENGINES.get(runtime.lower()):
        return key, f"a {engine} application"
    if runtime.lower() not in ("", "shiva"):
        return key, f"an application of the runtime {quoted(runtime)}"
    # Older platforms have these two, whose names are too plain to tell by themselves.
    is_older = keys.command in ("punchline", "plan") and bool(_option(keys.args, f"--{keys.command}"))
    command = f"{keys.command}ctl" if is_older else keys.command
    if keys.image or command not in (PUNCHLINECTL, *_TOOLS):
        return None
    engine = _ENGINES.get(_option(keys.args, "--runtime", "-r").lower())
    if command in _TOOLS:
        return "command", _TOOLS[command] + (f" on {engine}" if engine else "")
    return ("args", f"a {engine} punchline") if engine else None


def _option(arguments: list[str], *names: str) -> str:
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        name, equals, value = argument.partition("=")
        if name in names:
            return value if equals else following
    return ""
