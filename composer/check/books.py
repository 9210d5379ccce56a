"""From a book as it is stated to one that can run, or to every mistake in it and in its solutions."""

import hashlib
import os
import shutil
from collections import Counter
from dataclasses import replace as changed
from pathlib import Path

import msgspec
from msgspec.structs import replace

from broker_runtime.books.programme import Application, File
from broker_runtime.data.blueprint import Mount
from broker_runtime.data.letter_files import FOLDER
from broker_runtime.system.variables import references
from broker_runtime.system.wording import quoted
from composer.check.book_plan import BookPlan
from composer.check.mounts import has_variable, is_awaited, no_such_file, on_host
from composer.check.plan import Plan
from composer.errors import InvalidSolution, UsageError
from composer.folders import chosen_folder
from composer.spec.books import punch
from composer.spec.books.reading import read_book
from composer.spec.document import read_document, shown

_SETTINGS_FILES = (".json", ".hjson", ".yaml", ".yml", ".conf", ".template")
_SCRIPTS = (".py", ".sh", ".sql")
_EARLIER = ' If an earlier command writes it, put it in a "shared_folder" of the book.'


def check_book(path: Path, for_this_machine: bool = True) -> BookPlan:
    """Only for this machine are programs looked for on the PATH."""
    book = BookPlan(**vars(read_book(path)))
    before: dict[str, set[str]] = {}
    for application in book.applications:
        before[application.name] = {*application.after}.union(*(before.get(it, ()) for it in application.after))
        runnable = application.name not in book.foreign
        if runnable and application.solution:
            _plan(book, application, before[application.name])
        elif runnable and application.command and not application.image:
            runnable = _check_program(book, application, for_this_machine)
        _check_files(book, application, runnable)
        _check_life(book, application, book.plans.get(application.name))
    if book.report.mistakes:
        raise InvalidSolution(book.report.mistakes)
    book.programme.applications = {it.name: _completed(book, it) for it in book.applications}
    return book


def _plan(book: BookPlan, application: Application, before: set[str]) -> None:
    from composer.check.planning import load, plan_of

    key = "solution" if book.stated[application.name].keys.solution else "args"
    if not os.path.exists(file := book.root / application.solution):  # noqa: PTH110 (it never raises)
        return book.refuse(application, key, _missing(book, application.solution))
    try:
        if _is_punchline(file):
            return book.refuse(application, key, f"{shown(file)} is a punchline of Punch's own nodes. {punch.INSTEAD}")
        solution = load(file)
        solution.awaited = _awaited(book, before)
        plan = plan_of(solution)
    except InvalidSolution as error:
        for mistake in error.mistakes:
            hint = _EARLIER if before and mistake.message.endswith("starts at the solution's folder.") else ""
            book.report.mistakes.append(changed(mistake, message=mistake.message + hint))
        return None
    except UsageError as error:
        return book.refuse(application, key, str(error))
    for other in (name for name, it in book.plans.items() if it.home == plan.home and name not in before):
        book.refuse(application, key, f"{other} may run this solution at the same time. Give each its own file.")
    _mount_folders_of_awaited(plan, solution.awaited, shared=_awaited(book, set()))
    book.plans[application.name] = plan
    book.report.notices += plan.notices


def _is_punchline(file: Path) -> bool:
    try:
        given = read_document(file, syntax=".hjson" if file.suffix == ".json" else "").value
    except InvalidSolution:
        return False
    return isinstance(given, dict) and "components" not in given and bool({"dag", "spouts", "job"} & given.keys())


def _awaited(book: BookPlan, before: set[str]) -> tuple[Path, ...]:
    written = [
        on_host(plan.root, f"{mount.source}/{mount.rest}")
        for plan in (book.plans[name] for name in before if name in book.plans)
        for node in plan.blueprint.nodes
        for mount in node.mounts
        if mount.writable and not has_variable([mount.source, mount.rest])
    ]
    return (*(book.root / folder for folder in book.programme.folders), *written)


def _mount_folders_of_awaited(plan: Plan, awaited: tuple[Path, ...], shared: tuple[Path, ...]) -> None:
    """A container is created before an earlier application has written the file, so it mounts the folder."""
    for node in plan.blueprint.nodes:
        for index, mount in enumerate(node.mounts):
            if mount.rest or not is_awaited(plan.root, mount.source, awaited):
                continue
            path = on_host(plan.root, mount.source)
            if path not in shared and not any(path in it.parents for it in awaited):
                folder, name = os.path.split(mount.source)
                target = mount.target.removesuffix(f"/{name}")
                node.mounts[index] = replace(mount, source=folder or ".", rest=name, target=target)


def _check_program(book: BookPlan, application: Application, for_this_machine: bool) -> bool:
    program = application.command[0]
    if has_variable(program) or is_awaited(book.root, program, _awaited(book, set())):
        return True
    if os.path.isfile(own := book.root / program):  # noqa: PTH113 (it never raises)
        if not os.access(own, os.X_OK):
            book.refuse(application, "command", f"{program} is not executable. Run `chmod +x {shown(own)}`.")
        return True
    is_script = program.endswith(_SCRIPTS) or ("/" in program and not program.startswith("/"))
    if "/" not in program and shutil.which(program):
        return True
    if " " in program:
        problem = f'{quoted(program)} is not one program. Put its arguments in "args".'
    elif is_script:
        problem = _missing(book, program)
    elif for_this_machine:
        problem = f'There is no program {program} on the PATH. Install it, or name an "image" that has it.'
    else:
        return True
    book.refuse(application, "command", problem)
    return False


def _check_files(book: BookPlan, application: Application, runnable: bool) -> None:
    """A command's arguments may name what it writes, so they count only where it has to be mended anyway."""
    keys = book.stated[application.name].keys
    named = dict.fromkeys(keys.resources, "resources")
    named |= {it: "args" for it in keys.args if not runnable and it.endswith(_SETTINGS_FILES) and " " not in it}
    for path, key in named.items():
        if not (has_variable(path) or os.path.exists(book.root / path)):  # noqa: PTH110
            book.refuse(application, key, _missing(book, path))


def _missing(book: BookPlan, path: str) -> str:
    return no_such_file(book.root, path).replace("the solution's folder", f"the {book.programme.kind}'s folder")


def _check_life(book: BookPlan, application: Application, plan: Plan | None) -> None:
    keys, kind = book.stated[application.name].keys, book.programme.kind
    must_end = kind == "book" or application.timetable
    if kind == "book" and application.timetable:
        key = "schedule" if keys.schedule else "quartzcron_schedule"
        book.refuse(application, key, "A book runs once. Move a periodic application to a channel_structure file.")
    if kind == "channel" and keys.after_success:
        book.refuse(application, "after_success", "A channel's applications never end. Order them in a book.")
    if application.command and (application.success or application.failure) and application.name not in book.foreign:
        book.refuse(application, "exit", 'Only a solution has packets to count. Remove it, or give a "timeout".')
    if application.retries and not must_end:
        book.refuse(application, "retries", "An endless application is always started again. Remove this.")
    if plan and plan.blueprint.endless and must_end and not application.success:
        example = '"exit": {"condition": {"success": {"inactive_for_more_than": "10s"}}}'
        message = f"{application.solution} is endless, so it would never succeed. Add a condition such as {example}."
        book.refuse(application, "exit", message)
    if plan and not plan.blueprint.endless and not must_end:
        message = f'{application.solution} is finite, so it would run over and over. Give it a "schedule".'
        book.refuse(application, "solution", message)


def _completed(book: BookPlan, application: Application) -> Application:
    digest = hashlib.sha256(msgspec.json.encode([application.command, application.image, application.env]))
    for word in (*application.command[:1], *(it for it in application.command if it.endswith(_SCRIPTS))):
        if os.path.isfile(script := book.root / word):  # noqa: PTH113
            digest.update(repr((script.stat().st_size, script.stat().st_mtime_ns)).encode())
    if not (plan := book.plans.get(application.name)):
        variables = {name for name, _ in references([application.command, application.env])}
        return replace(application, fingerprint=digest.hexdigest()[:16], variables=sorted(variables))
    digest.update(msgspec.json.encode(plan.blueprint))
    nodes = plan.blueprint.nodes
    return replace(
        application,
        endless=plan.blueprint.endless,
        dead_letters=_dead_letters(book, application.name),
        fingerprint=digest.hexdigest()[:16],
        variables=sorted({name for _, name, _ in plan.blueprint.variables}),
        outputs=[_output(book, plan, mount) for node in nodes for mount in node.mounts if mount.writable],
    )


def _output(book: BookPlan, plan: Plan, mount: Mount) -> File:
    source = mount.source
    if not source.startswith(("/", "~", "${")):
        source = os.path.relpath(plan.root / source, book.root)
    if source.startswith(("/", "~", "..")) or "${" in source:
        book.programme.outside.setdefault(source, f"/outputs/{len(book.programme.outside)}")
    return source, mount.rest


def _dead_letters(book: BookPlan, name: str) -> str:
    """A run replaces its components' letters, so solutions of one folder that share a name are kept apart."""
    plan = book.plans[name]
    if state := plan.blueprint.state:
        chosen = chosen_folder(plan.file, state)
        return os.path.relpath(chosen / FOLDER, book.root) if chosen else f"{state}/{FOLDER}"
    names = Counter(part for other in book.plans.values() if other.root == plan.root for part in other.parts)
    return os.path.relpath(plan.root / FOLDER / (name if any(names[it] > 1 for it in plan.parts) else ""), book.root)
