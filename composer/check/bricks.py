"""Gathers each brick's files, probes it, and holds what it declares against what the solution says."""

import dataclasses
import glob
import hashlib
import os
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from broker_runtime.engine.step.failure import lacks_position
from broker_runtime.engine.step.loading import Entry
from broker_runtime.system.files import file_digest
from composer.check.caching import check_cache
from composer.check.draft import Draft
from composer.check.environments import InstallError, requirements_digest
from composer.check.imports import refuse_failure, refuse_unprovided, wanted_modules
from composer.check.mounts import check_readable, has_variable, is_pattern, on_host
from composer.check.options import Options
from composer.check.probe_format import Findings, Probed, Question
from composer.check.probing import Probe
from composer.check.project import version_record
from composer.check.ready_made import meant_ready_made
from composer.check.requirements import requirements_of
from composer.check.sources import Code, NotABrick, find_code, staged_name
from composer.check.unavailable import answer_somehow
from composer.errors import ComposerError
from composer.spec.document import Location, shown
from composer.spec.keys import BrickKeys
from composer.spec.own_files import files_under, is_made, is_secret
from composer.spec.report import Report


@dataclass
class _Brick:
    draft: Draft
    keys: BrickKeys
    code: Code
    options: Options


def check_bricks(drafts: list[Draft], root: Path, report: Report) -> None:
    alike: dict[tuple[str, str, Entry, bool, str], list[_Brick]] = defaultdict(list)
    for draft in drafts:
        if brick := _gather(draft, root, report):
            node = draft.node
            alike[node.code_digest, draft.part.python, brick.code.entry, draft.is_source, repr(node.env)].append(brick)
    answers = answer_somehow([_probe_for(bricks) for bricks in alike.values()])
    for bricks, answer in zip(alike.values(), answers, strict=True):
        _take_answer(bricks, answer, report)


def _gather(draft: Draft, root: Path, report: Report) -> _Brick | None:
    keys = draft.component.keys
    assert isinstance(keys, BrickKeys)
    try:
        code = find_code(root, keys.brick)
        before = len(report.mistakes)
        needs = requirements_of(keys.requirements, code, bool(wanted_modules(code)), draft.at / "requirements", report)
        is_readable, requirements = len(report.mistakes) == before, needs.lines
        if needs.local_projects:
            code = find_code(root, keys.brick, needs.local_projects)
        options = Options(draft, keys, code, report)
        before = len(report.mistakes)
        mounted = {on_host(root, path) for path in (keys.files | keys.outputs).values() if not has_variable(path)}
        files = {file for file in code.files if file in code.reached or mounted.isdisjoint((file, *file.parents))}
        files |= _included(keys, root, draft.at / "include", report) | ({code.config} if code.config else set())
        if keys.proto and on_host(root, keys.proto.replace("${", "$${")).is_file():
            files.add(on_host(root, keys.proto.replace("${", "$${")))
        sources = dict(sorted((staged_name(root, file), file) for file in files))
        sources |= {} if needs.local_projects else _version_record(code)
        draft.node.code_digest = _digest(sources, requirements)
        has_keyed_state = any(b"KeyedState" in file.read_bytes() for file in files if file.suffix == ".py")
        draft.part = dataclasses.replace(draft.part, has_keyed_state=has_keyed_state)
    except NotABrick as error:
        report.refuse(draft.at / "brick", str(error) + meant_ready_made(keys.brick))
        return None
    except ComposerError as error:
        report.refuse(draft.at / "requirements", str(error))
        return None
    except OSError as error:
        report.refuse(draft.at / "brick", f"{shown(Path(error.filename))} cannot be read: {error.strerror}.")
        return None
    draft.declared_in, python = needs.declared_in, draft.part.python or needs.python
    draft.part = dataclasses.replace(draft.part, python=python, active=needs.active, requirements=requirements)
    draft.part = dataclasses.replace(draft.part, entry=code.entry, sources=sources, bake_files=keys.bake_files)
    return _Brick(draft, keys, code, options) if is_readable and len(report.mistakes) == before else None


def _version_record(code: Code) -> dict[str, Path]:
    """A package often asks for its own version, though here it is not installed."""
    imports = (f"{it.module}.{''.join(it.names)}" for facts in code.reached.values() for it in facts.imports)
    asks = any(name.startswith("importlib") and "metadata" in name for name in imports)
    record = version_record(code.project) if code.project and asks else None
    return {os.path.normpath(f"{code.entry.search[0]}/{record[0]}"): record[1]} if record else {}


def _included(keys: BrickKeys, root: Path, at: Location, report: Report) -> set[Path]:
    files: set[Path] = set()
    for index, path in enumerate([keys.include] if isinstance(keys.include, str) else keys.include):
        if has_variable(path):
            report.refuse(at / index, 'This is copied at build time, so it cannot hold a variable. Use "files".')
        elif not check_readable(root, path, at / index, report):
            continue
        elif is_pattern(root, path):
            found = (Path(os.path.normpath(root / name)) for name in glob.iglob(path, root_dir=root, recursive=True))  # noqa: PTH207
            files.update(file for file in found if file.is_file() and not is_secret(file) and not is_made(file, root))
        elif is_secret(named := on_host(root, path)):
            report.refuse(at / index, f'{path} may hold secrets, and must stay out of images. Mount it with "files".')
        else:
            files.update([named] if named.is_file() else files_under(named))
    return files


def _digest(sources: dict[str, Path], requirements: tuple[str, ...]) -> str:
    digest = hashlib.sha256(requirements_digest(requirements).encode())
    for name, path in sources.items():
        digest.update(os.fsencode(name) + file_digest(path))
    return digest.hexdigest()


def _probe_for(bricks: list[_Brick]) -> Probe:
    draft, code = bricks[0].draft, bricks[0].code
    options = [pair for brick in bricks for pair in brick.options.checkable()]
    question = Question(code.entry, draft.is_source, draft.node.env, options, wanted_modules(code))
    question.is_grouped = any(brick.draft.is_grouped for brick in bricks)
    return Probe(draft.part, draft.node.code_digest, question)


def _take_answer(bricks: list[_Brick], answer: Probed | InstallError, report: Report) -> None:
    if isinstance(answer, InstallError):
        return report.refuse(bricks[0].draft.at / "requirements", str(answer))
    if answer.failure:
        return refuse_failure(bricks[0].draft, bricks[0].code, answer.failure, report)
    assert answer.findings
    if answer.stand_ins:
        only_there = "Its libraries do not work on this machine, so it was checked without them, and needs a container."
        report.notice(bricks[0].draft.at / "brick", only_there)
    on_bare_base = [brick for brick in bricks if brick.draft.part.base_image in ("", "host") and not report.local]
    for brick in on_bare_base[:1]:  # a named base image may bring packages of its own
        refuse_unprovided(brick.draft, brick.code, answer.findings.missing, report)
    refusals = iter(answer.findings.refusals)
    for brick in bricks:
        brick.options.settle(answer.findings, {name: next(refusals) for name, _ in brick.options.checkable()})
        _fill(brick, answer.findings)
        _check_role(brick.draft, brick.keys, answer.findings, report)
        if brick.keys.cache:
            check_cache(brick.draft, brick.keys, brick.code, answer.findings, report)


def _fill(brick: _Brick, findings: Findings) -> None:
    draft, keys, node = brick.draft, brick.keys, brick.draft.node
    draft.findings, node.dialect = findings, findings.dialect
    draft.part = dataclasses.replace(draft.part, finishes=findings.finishes)
    node.takes, node.gives, node.ports = findings.takes, findings.gives, findings.ports
    goes_on = keys.poll is not None or (findings.emits and not findings.yields)
    node.live = draft.is_source and (goes_on if keys.live is None else keys.live)
    node.poll = None if keys.poll is None else float(keys.poll)
    node.checkpoints, node.keeps_state = draft.is_source and findings.checkpoints, bool(findings.changes)
    node.tick, node.batch_size = None if keys.tick is None else float(keys.tick), keys.batch_size
    node.any_thread = draft.is_grouped and findings.any_thread
    node.in_flight, node.ordered = keys.in_flight or 1, keys.ordered
    node.rate, node.timeout, node.batch_wait = (
        it if it is None else float(it) for it in (keys.rate, keys.timeout, keys.batch_wait)
    )
    named = [source.ports for source in brick.code.reached.values()]
    if named and None not in named and not findings.dialect:
        draft.used_ports = {port for ports in named for port in ports or ()} | set(findings.ports)


def _check_calls(draft: Draft, keys: BrickKeys, findings: Findings, report: Report) -> None:
    at, uses = draft.at, draft.node.uses
    for key in () if findings.batch else filter(partial(getattr, keys), ("batch_size", "batch_wait")):
        report.refuse(at / key, f'{uses} has no process_batch. Define it, or remove "{key}".')
    for key in filter(partial(getattr, keys), ("in_flight", "rate", "timeout")):
        if draft.is_source:
            report.refuse(
                at / key, f'This is for the calls that packets cause, and {draft.name} has no inputs. Remove "{key}".'
            )
        elif findings.dialect in ("erdos", "pyleus"):
            report.refuse(at / key, f'{uses} is called as its own system would call it. Remove "{key}".')


def _check_role(draft: Draft, keys: BrickKeys, findings: Findings, report: Report) -> None:
    at, uses = draft.at, draft.node.uses
    if draft.inputs and not findings.takes_packet:
        report.refuse(draft.inputs[0].at, f"{uses} takes no packet. Give it a parameter for one: process(packet).")
    if findings.unsendable and draft.outputs:
        report.refuse(at / "brick", f"What {uses} returns cannot be sent: {findings.unsendable}")
    if draft.inputs and keys.live:
        report.refuse(at / "live", f'Only an inlet can be live, and {draft.name} has inputs. Remove "live".')
    if keys.poll is not None:
        _check_poll(draft, keys, report)
    elif draft.node.live and findings.changes and not draft.miswired:
        report.refuse(at / "brick", f"{uses} {lacks_position(findings.changes)}")
    _check_calls(draft, keys, findings, report)
    if keys.tick is not None and keys.tick <= 0:
        report.refuse(at / "tick", 'Expected a duration above zero, such as "1s".')
    elif keys.tick and not findings.ticks:
        report.refuse(at / "tick", f'{uses} has no on_tick. Define it on a BrickBase class, or remove "tick".')


def _check_poll(draft: Draft, keys: BrickKeys, report: Report) -> None:
    if draft.inputs:
        report.refuse(draft.at / "poll", f'Only an inlet is polled, and {draft.name} has inputs. Did you mean "tick"?')
    elif keys.live is False:
        report.refuse(draft.at / "live", 'An inlet that is polled never ends. Remove "live", or "poll".')
