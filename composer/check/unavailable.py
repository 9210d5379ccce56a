"""Bricks that can run in their image but not on this machine are read with stand-ins for their libraries."""

import dataclasses
import re
import subprocess
import sys

from msgspec.structs import replace

from composer.check.environments import InstallError
from composer.check.plan import Part
from composer.check.probe_format import Probed
from composer.check.probing import Probe, answer_all, remembered
from composer.folders import RUNTIME_REQUIREMENTS

_LACKS_A_LIBRARY = r"Importing it raised (ImportError|ModuleNotFoundError|OSError)\b"
_IMAGE_PLATFORMS = ("x86_64-manylinux_2_36", "aarch64-manylinux_2_36")


def answer_somehow(probes: list[Probe]) -> list[Probed | InstallError]:
    known = [remembered(_with_stand_ins(probe)) for probe in probes]
    asked = iter(answer_all([probe for probe, answer in zip(probes, known, strict=True) if not answer]))
    return [answer or _or_with_stand_ins(probe, next(asked)) for probe, answer in zip(probes, known, strict=True)]


def _or_with_stand_ins(probe: Probe, answer: Probed | InstallError) -> Probed | InstallError:
    part = probe.part
    if isinstance(answer, InstallError):
        image_may_do = resolves_for_an_image(part)
    else:
        brings_more = bool(part.system_packages) or part.base_image not in ("", "host")
        image_may_do = brings_more and bool(answer.failure and re.match(_LACKS_A_LIBRARY, answer.failure.message))
    if not image_may_do:
        return answer
    [second] = answer_all([_with_stand_ins(probe)])
    return second if isinstance(second, Probed) and second.findings else answer


def _with_stand_ins(probe: Probe) -> Probe:
    part = dataclasses.replace(probe.part, requirements=(), python="", active="")
    digest = f"{probe.digest} {probe.part.python} {probe.part.system_packages}"
    return Probe(part, digest, replace(probe.question, stand_ins=True))


def resolves_for_an_image(part: Part) -> bool:
    """A misspelt or conflicting requirement stays a mistake."""
    from uv import find_uv_bin

    python = part.python or "{}.{}".format(*sys.version_info)
    command = [find_uv_bin(), "pip", "compile", "-", "--python", sys.executable, "--python-version", python]
    lines = "\n".join((*part.requirements, *RUNTIME_REQUIREMENTS)).encode()
    return any(
        not subprocess.run([*command, "--python-platform", platform], input=lines, capture_output=True).returncode
        for platform in _IMAGE_PLATFORMS
    )
