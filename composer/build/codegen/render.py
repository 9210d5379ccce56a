"""Generates one component's files. Only a changed contract comes here, so this may import what is slow to load."""

import functools
import json
import tempfile
from pathlib import Path

import jinja2

from broker_runtime.data.blueprint import OperationSignature
from broker_runtime.engine.step.loading import Entry
from composer.build.codegen.contract import Contract
from composer.build.codegen.specification import DESCRIPTORS, WRAPPER, Generated, Specification
from composer.folders import TEMPLATES
from composer.generated import NOTICE
from composer.spec.protoc import compile_generated


def render(specification: Specification) -> Generated:
    name = specification.name
    contract = Contract(name, specification.role, specification.takes, specification.gives)
    proto = proto_text(contract)
    wrapper = _fill(
        "wrapper.py.j2", name=_literal(name), entry=_entry(specification.entry), descriptors=_literal(DESCRIPTORS)
    )
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, f"{name}.proto")
        file.write_bytes(proto)
        descriptors = compile_generated(file)
    return Generated(
        files={file.name: proto, WRAPPER: wrapper, DESCRIPTORS: descriptors},
        operations=[
            OperationSignature(rpc.name, rpc.input.lstrip("."), rpc.output.lstrip("."), False, rpc.streams)
            for rpc in contract.rpcs
        ],
    )


def proto_text(contract: Contract) -> bytes:
    return _fill("component.proto.j2", contract=contract)


def _entry(entry: Entry | None) -> str:
    if entry is None:
        return "None"
    search = ", ".join(map(_literal, entry.search)) + "," * (len(entry.search) == 1)
    return f"Entry(module={_literal(entry.module)}, name={_literal(entry.name)}, search=({search}))"


def _literal(text: str) -> str:
    return json.dumps(text) if text.isascii() else ascii(text)


def _fill(template: str, **values: object) -> bytes:
    return _templates().get_template(template).render(notice=NOTICE, **values).encode()


@functools.cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(TEMPLATES)
    return jinja2.Environment(
        loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
