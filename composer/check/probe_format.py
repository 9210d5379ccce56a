"""What a probe is asked, and what it answers. The prober loads this in the brick's environment."""

from typing import Any

from msgspec import Struct

from broker_runtime.api.types import Type
from broker_runtime.engine.step.loading import Entry

CONFIG_NAMES = ("config.yml", "config.yaml")


class Question(Struct):
    entry: Entry
    inlet: bool
    env: dict[str, str]
    options: list[tuple[str, Any]]  # names and values to hold against the annotations
    imports: list[str]  # modules to look for
    is_grouped: bool = False
    stand_ins: bool = False  # for all of those modules
    folder: str = ""  # a copy of the sources
    answer: str = ""  # the file to write


class Findings(Struct, kw_only=True):
    takes: Type
    gives: Type
    takes_packet: bool
    batch: bool
    yields: bool
    emits: bool
    ticks: bool
    knows_replica: bool
    options: list[str]
    required: list[str]
    any_option: bool
    reads_parameters: bool  # it is given all of its options as one dict
    ports: list[str]
    refusals: list[str]  # for each of the question's options, what is wrong with the value, or ""
    missing: list[str]  # of the question's imports
    dialect: str = ""
    output_fields: dict[str, list[str] | None] = {}  # by port
    finishes: bool = False
    checkpoints: bool = False  # it calls `adapter.checkpoint()`
    changes: list[str] = []  # the state that `process` is certain to change; there may be more
    hooks: list[str] = []  # those of its hooks that can give packets
    aligned: bool = False
    any_thread: bool = False  # looked into only in a group
    unsendable: str = ""  # why nothing of its return annotation could travel
    config: str = ""  # the text of an installed brick's config.yml


class Failure(Struct):
    message: str
    file: str = ""  # within the question's folder
    line: int = 1
    missing_module: str = ""
    missing_file: str = ""


class Probed(Struct):
    findings: Findings | None = None
    failure: Failure | None = None
    stand_ins: bool = False
