"""Puts questions to the prober, in each brick's own environment, and remembers the answers by content."""

import functools
import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from broker_runtime.system.files import read_record
from broker_runtime.system.variables import fill, references
from composer.check.environments import InstallError, interpreter_for
from composer.check.plan import Part
from composer.check.probe_format import Failure, Probed, Question
from composer.folders import RUNTIME, cache_folder
from composer.generated import write_if_changed

PROBER = Path(__file__).with_name("prober.py")


@dataclass(frozen=True)
class Probe:
    part: Part
    digest: str  # of the part's sources and requirements
    question: Question


def answer_all(probes: list[Probe]) -> list[Probed | InstallError]:
    files = [_file_of(probe) for probe in probes]
    answers: dict[Path, Probed | InstallError] = {file: it for file in files if (it := read_record(file, Probed))}
    by_environment: dict[object, dict[Path, Probe]] = defaultdict(dict)
    for file, probe in zip(files, probes, strict=True):
        if file not in answers:
            by_environment[probe.part.python, probe.part.requirements, probe.part.active][file] = probe
    if by_environment:
        answers |= _ask_in_parallel(list(by_environment.values()))
    return [answers[file] for file in files]


def remembered(probe: Probe) -> Probed | None:
    return read_record(_file_of(probe), Probed)


def _file_of(probe: Probe) -> Path:
    return cache_folder("probes") / f"{_key(probe)}.json"


def _ask_in_parallel(groups: list[dict[Path, Probe]]) -> dict[Path, Probed | InstallError]:
    from concurrent.futures import ThreadPoolExecutor

    workers = min(os.cpu_count() or 1, 8)
    # Two probers in one new environment would both compile the same libraries.
    each = max(1, workers // len(groups))
    shares = [dict(list(group.items())[start::each]) for group in groups for start in range(each)]
    sysconfig.get_config_vars()  # finding uv needs them, and their first use is not safe among threads
    with ThreadPoolExecutor(workers) as pool:
        return {file: answer for answers in pool.map(_ask, filter(None, shares)) for file, answer in answers.items()}


def _ask(probes: dict[Path, Probe]) -> dict[Path, Probed | InstallError]:
    try:
        python = interpreter_for(next(iter(probes.values())).part)
    except InstallError as error:
        return dict.fromkeys(probes, error)
    with tempfile.TemporaryDirectory(prefix="composer-probe-", ignore_cleanup_errors=True) as scratch:
        questions = [_stage(probe, Path(scratch).resolve() / file.stem) for file, probe in probes.items()]
        # A file takes the output, as a pipe would stay open in whatever an import has started.
        with Path(scratch, "output").open("w+", errors="replace") as output:
            command: list[str | Path] = [python, "-P", PROBER]
            subprocess.run(command, input=msgspec.json.encode(questions), stdout=subprocess.DEVNULL, stderr=output)
            output.seek(0)
            last_words = output.read().strip().rpartition("\n")[2]
        answers = {file: read_record(Path(asked.answer), Probed) for file, asked in zip(probes, questions, strict=True)}
    for file, answer in answers.items():
        if answer and answer.findings:
            write_if_changed(file, msgspec.json.encode(answer))
    unanswered = Probed(failure=Failure(f"Composer's runtime does not start in this brick's environment: {last_words}"))
    return {file: answer or unanswered for file, answer in answers.items()}


def _stage(probe: Probe, folder: Path) -> Question:
    """The brick is imported from a copy of its sources alone, so that what it would lack in an image shows now."""
    folder.mkdir()
    for name, source in probe.part.sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, folder / name)
    unset = {name: "" for name, _ in references(probe.question.env)}
    env = fill(probe.question.env, unset | dict(os.environ))
    return replace(probe.question, env=env, folder=str(folder), answer=f"{folder}.json")


def _key(probe: Probe) -> str:
    asked = (_own_digest(), probe.digest, probe.part.python or sys.version, probe.question)
    return hashlib.sha256(msgspec.json.encode(asked)).hexdigest()[:32]


@functools.cache
def _own_digest() -> str:
    """Answers also depend on the code that gives them."""
    files = [
        PROBER,
        *map(PROBER.with_name, ("probe_format.py", "stand_ins.py", "changes.py", "reach.py", "threads.py")),
    ]
    files += sorted(
        file for part in ("api", "engine/step", "data/schema", "data/codec") for file in (RUNTIME / part).glob("*.py")
    )
    files += sorted((RUNTIME / "foreign").rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
