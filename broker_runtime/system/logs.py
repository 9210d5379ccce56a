"""A process's log: plain or JSON lines, with users' own paths, and without the values of `${NAME}`."""

import logging
import os
import sys
import time
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, TracebackType
from typing import Any

import msgspec

from broker_runtime.system.owners import owner
from broker_runtime.system.secrets import SHORTEST_SECRET, Mask, masked, secrets_in
from broker_runtime.system.variables import references

REMEMBERED_STACKS = 1000

_RUNTIME = str(Path(__file__).parents[1])
_masks: list[Mask] = []
_staged_folders: set[str] = set()
_stacks: dict[tuple[object, ...], str] = {}


def start_logging(member: str, log_format: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(member, log_format == "json"))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)


def hide_variables(settings: Any) -> None:
    """The value of each variable in `settings`, and the password within one."""
    values = [(name, os.environ.get(name, "")) for name, _ in references(settings)]
    hide(_masks_of([*values, *secrets_in(settings, os.environ)]))


def secret_masks(settings: Any) -> list[Mask]:
    """For other components to `hide`, as a packet may carry a secret to them."""
    return _masks_of(secrets_in(settings, os.environ))


def hide(masks: Iterable[Mask]) -> None:
    _masks.extend(masks)


def show_as_own(staged: Path) -> None:
    """The staged copy is laid out like the solution's folder, so what is left of a path is the user's own file."""
    _staged_folders.add(f"{staged.resolve()}{os.sep}")


def fit_to_show(text: str) -> str:
    for folder in _staged_folders:
        text = text.replace(folder, "")
    return masked(text, _masks) if _masks else text


def _masks_of(values: Iterable[tuple[str, str]]) -> list[Mask]:
    return [Mask.of(name, value) for name, value in sorted(set(values)) if len(value) >= SHORTEST_SECRET]


def users_traceback(error: BaseException, also_without: Path | str = _RUNTIME) -> str:
    """The traceback without the runner's own frames. Many packets fail at one place, so its lines are remembered."""
    if error.__cause__ or error.__context__ or isinstance(error, BaseExceptionGroup):
        return _formatted(error, also_without)
    last_lines = "".join(traceback.format_exception_only(error))
    place = (also_without, *_instructions(error.__traceback__))
    if place not in _stacks:
        whole, end = _formatted(error, also_without), fit_to_show(last_lines.rstrip())
        if whole.endswith(end) and len(_stacks) < REMEMBERED_STACKS:
            _stacks[place] = whole.removesuffix(end)
        return whole
    return fit_to_show(_stacks[place] + last_lines.rstrip())


def _instructions(entry: TracebackType | None) -> Iterator[tuple[str, CodeType, int]]:
    while entry:
        yield entry.tb_frame.f_code.co_filename, entry.tb_frame.f_code, entry.tb_lasti
        entry = entry.tb_next


def _formatted(error: BaseException, also_without: Path | str) -> str:
    ours = (_RUNTIME, str(also_without), "<frozen ")
    report = traceback.TracebackException.from_exception(error)
    pending: list[traceback.TracebackException | None] = [report]
    while pending:
        if part := pending.pop():
            part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(ours)]
            pending += [part.__cause__, part.__context__]
    return fit_to_show("".join(report.format()).rstrip())


def json_line(member: str, level: str, message: str) -> str:
    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    message = message.encode(errors="backslashreplace").decode()
    return msgspec.json.encode({"time": stamp, "level": level, "component": member, "message": message}).decode()


def labelled(line: str, member: str, label: str, as_json: bool) -> str:
    """A line that `member` printed, as the user sees it. In JSON, one from its logger is already complete."""
    if as_json:
        return line if line.startswith('{"time":') else json_line(member, "info", line)
    return f"{label} | {line}" if label else line


class _Formatter(logging.Formatter):
    def __init__(self, member: str, as_json: bool) -> None:
        super().__init__()
        self.member = member
        self.as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message = fit_to_show(super().format(record))
        level = record.levelname.lower()
        if self.as_json:
            return json_line(owner() or self.member, level, message)
        return message if record.levelno <= logging.INFO else f"{level}: {message}"
