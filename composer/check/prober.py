"""Imports bricks and describes them. This runs as a script in their environment, where Composer is not installed.

It reads questions from stdin and forks for each, so that no brick sees another and the runtime is imported once.
"""

import dis
import importlib.util
import inspect
import itertools
import os
import runpy
import signal
import sys
import traceback
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, SimpleNamespace
from typing import Any

import msgspec

from broker_runtime.api.brick import BrickBase, output_streams
from broker_runtime.api.types import ANY, Type
from broker_runtime.data.codec.obstacles import obstacle
from broker_runtime.data.codec.options import option_as
from broker_runtime.data.schema.annotations import payloads, result_type, table_kind, type_of
from broker_runtime.data.schema.hints import hints_of
from broker_runtime.engine.step.loading import CONVENTIONAL_NAMES
from broker_runtime.engine.step.shape import REQUIRED, Option, Shape, host_of, shape_of
from broker_runtime.errors import RunError
from broker_runtime.foreign.loading import load_brick
from broker_runtime.system.text import read_text

if typing.TYPE_CHECKING:
    from composer.check import probe_format as form
else:
    form = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("probe_format.py"))))

PATIENCE = 120  # seconds for one import
_HOOKS = ("finish", "on_tick", "on_watermark")
_CHECKPOINT = "adapter.checkpoint"


def main() -> None:
    for question in msgspec.json.decode(sys.stdin.buffer.read(), type=list[form.Question]):
        if (child := os.fork()) == 0:
            try:
                Path(question.answer).write_bytes(msgspec.json.encode(answer(question)))
            finally:
                os._exit(0)  # without waiting for threads that the import started
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if not Path(question.answer).exists():
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            failure = form.Failure(f"Importing it ended the process ({cause}). Move that work into setup().")
            Path(question.answer).write_bytes(msgspec.json.encode(form.Probed(failure=failure)))


def answer(question: form.Question) -> form.Probed:
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(PATIENCE)
    os.environ.update(question.env)
    os.chdir(question.folder)
    if question.stand_ins:
        _beside("stand_ins.py")["stand_in_for"](question.imports)
    try:
        findings = _findings(load_brick(question.entry, Path(question.folder)), question)
        return form.Probed(findings, stand_ins=question.stand_ins)
    except BaseException as error:
        return form.Probed(failure=_failure(error, question.folder))


def _give_up(*_: object) -> None:
    raise SystemExit(f"the import is still running after {PATIENCE} s")


def _findings(brick: Any, question: form.Question) -> form.Findings:
    shape = shape_of(brick, question.inlet)
    names = set(_names_used(brick, question.folder, set()))
    emits = "emit_new_packet" in names or (shape.is_class and "emit" in names)
    return form.Findings(
        takes=type_of(shape.packet, shape.batch),
        gives=ANY if emits else _gives(brick, shape),
        takes_packet=shape.takes_packet,
        batch=shape.batch,
        yields=shape.yields,
        emits=emits,
        ticks=_hook(brick, "on_tick") is not None,
        knows_replica="context" in names,
        options=list(shape.options),
        required=[name for name, option in shape.options.items() if option.default is REQUIRED],
        any_option=shape.any_option,
        reads_parameters=shape.is_class,
        ports=[str(port) for port in dict.fromkeys(shape.ports)],
        refusals=[_refusal(shape.options.get(name, Option()), value) for name, value in question.options],
        missing=[module for module in question.imports if not _exists(module)],
        dialect=getattr(host_of(brick), "DIALECT", ""),
        output_fields=typing.cast(Any, output_streams(getattr(brick, "OUTPUT_FIELDS", None))),
        finishes=_hook(brick, "finish") is not None,
        checkpoints=_CHECKPOINT in names,
        changes=[] if host_of(brick) or (question.inlet and "checkpoint" in names) else _changes(brick, shape),
        hooks=[name for name in _HOOKS if _hook(brick, name)],
        aligned=shape.aligned,
        any_thread=question.is_grouped and not question.inlet and _suits_any_thread(brick, question),
        unsendable=_unsendable(shape),
        config=_installed_config(question),
    )


def _changes(brick: Any, shape: Shape) -> list[str]:
    function = getattr(brick, "process_batch" if shape.batch else "process") if shape.is_class else brick
    try:
        module = sys.modules[function.__module__]
        source, name = inspect.getsource(module), function.__qualname__
    except (AttributeError, KeyError, OSError, TypeError):
        return []
    transient = {*getattr(brick, "TRANSIENT", ()), *getattr(module, "TRANSIENT", ())}
    changed = _beside("changes.py")["certain_changes"](source, name)
    return [name for name in changed if name.removeprefix("self.") not in transient]


def _suits_any_thread(brick: Any, question: form.Question) -> bool:
    folder, entry = Path(question.folder), question.entry
    if host_of(brick) or not _is_users(inspect.getmodule(brick), question.folder):
        return False
    modules = {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*.py")}
    reached = _beside("reach.py")["reach"](modules, entry.module, [entry.name] if entry.name else CONVENTIONAL_NAMES)
    return bool(_beside("threads.py")["suits_any_thread"](reached.statements, modules))


def _beside(script: str) -> dict[str, Any]:
    return runpy.run_path(str(Path(__file__).with_name(script)))


def _installed_config(question: form.Question) -> str:
    module = sys.modules.get(question.entry.module)
    if not (module and module.__file__ and module.__package__) or module.__file__.startswith(question.folder):
        return ""
    files = (Path(module.__file__).with_name(name) for name in form.CONFIG_NAMES)
    return next((read_text(file) for file in files if file.is_file()), "")


def _hook(brick: Any, name: str) -> Any:
    hook = getattr(host_of(brick) or brick, name, None)
    return None if hook is getattr(BrickBase, name) else hook


def _gives(brick: Any, shape: Shape) -> Type:
    """The one type that `process` and the hooks give; ANY where they differ, or where one does not say."""
    hooks = filter(None, (_hook(brick, name) for name in _HOOKS))
    results = [
        (shape.returns, shape.batch),
        *((hints_of(hook).get("return", Any), False) for hook in hooks),
    ]
    types = {result_type(annotation, batch=batch) for annotation, batch in results if annotation is not type(None)}
    return types.pop() if len(types) == 1 else ANY


def _unsendable(shape: Shape) -> str:
    given = payloads(shape.returns, shape.batch)
    found = ["" if shape.batch and _may_be_table(it) else obstacle(it, sent=True) for it in given]
    return found[0] if found and all(found) else ""


def _may_be_table(annotation: Any) -> bool:
    cls = typing.get_origin(annotation) or annotation
    return bool(table_kind(annotation)) or (isinstance(cls, type) and issubclass(cls, Mapping))


def _names_used(value: Any, folder: str, seen: set[int]) -> Iterator[str]:
    """The attributes and globals that the brick's code names, and the user's code that it leads to."""
    if id(value) in seen:
        return
    seen.add(id(value))
    if inspect.isclass(value):
        for base in value.__mro__:
            if _is_users(sys.modules.get(base.__module__), folder) or (len(seen) == 1 and base is value):
                for member in vars(base).values():
                    yield from _names_used(getattr(member, "__func__", member), folder, seen)
    elif inspect.isfunction(value):
        function = inspect.unwrap(value)
        names = list(_names_in(function.__code__)) if inspect.isfunction(function) else []
        yield from names
        used = [function.__globals__.get(name) for name in names]
        modules = [module for module in used if inspect.ismodule(module) and _is_users(module, folder)]
        for other in used + [vars(module).get(name) for module in modules for name in names]:
            if (inspect.isfunction(other) or inspect.isclass(other)) and _is_users(inspect.getmodule(other), folder):
                yield from _names_used(other, folder, seen)


def _names_in(code: CodeType) -> Iterator[str]:
    by_getattr = "getattr" in code.co_names and "checkpoint" in code.co_consts
    names = (*code.co_names, "checkpoint") if by_getattr else code.co_names
    lookups = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST") if by_getattr else ("LOAD_ATTR", "LOAD_METHOD")
    yield from names
    for owner, attribute in itertools.pairwise(dis.get_instructions(code) if "checkpoint" in names else ()):
        if attribute.argval == "checkpoint" and attribute.opname in lookups:
            yield from [_CHECKPOINT] if "adapter" in str(owner.argval) else []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_users(module: Any, folder: str) -> bool:
    return (getattr(module, "__file__", None) or "").startswith(folder)


def _refusal(option: Option, value: Any) -> str:
    # A default of True or False says as much as an annotation, and "no" would otherwise count as true.
    annotation = bool if option.annotation is Any and isinstance(option.default, bool) else option.annotation
    if value is None and option.default is None:
        return ""
    try:
        option_as(annotation, value, from_text=False)
    except ValueError as error:
        return str(error)
    return ""


def _exists(module: str) -> bool:
    try:
        return module in sys.modules or importlib.util.find_spec(module) is not None
    except ImportError:
        return False


def _failure(error: BaseException, folder: str) -> form.Failure:
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    message = f"Importing it raised {type(error).__name__}: {error}"
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
        message = f"{type(error).__name__}: {error.msg}"
    elif isinstance(error, SystemExit):
        message = f'Importing it ends the process ({error}). Put such code under `if __name__ == "__main__":`.'
    elif isinstance(error, RunError):
        message = str(error)
    file, line = next(((file, line) for file, line in reversed(places) if file.startswith(folder)), (folder, 1))
    return form.Failure(
        message.replace(f"{folder}/", "").encode(errors="replace").decode(),
        file.removeprefix(folder).lstrip("/"),
        line or 1,
        missing_module=error.name or "" if isinstance(error, ModuleNotFoundError) else "",
        missing_file=str(error.filename or "").removeprefix(f"{folder}/") if type(error) is FileNotFoundError else "",
    )


if __name__ == "__main__":
    main()
