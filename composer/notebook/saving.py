"""A flow as files, and as a picture."""

import hashlib
import json
import re
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.data.blueprint import Blueprint, Connection, Node
from composer.check.project import project_around
from composer.errors import UsageError
from composer.folders import home_of
from composer.generated import write_if_changed
from composer.notebook.writing import Output, Stage, connections_of, names_of, write
from composer.spec.credentials import is_secret_name, variable_within
from composer.spec.document import shown
from composer.workflows.pictures.svg import svg

_IN_EVERY_IMAGE = ("brick-composer", "cloudpickle", "msgspec")


def save(outputs: tuple[Output, ...], keys: dict[str, Any], file: Path) -> Path:
    """A flow that ends in no sink prints its packets."""
    if loose := tuple(output for output in outputs if output.stage.kind != "sink"):
        outputs = (*(it for it in outputs if it not in loose), Output(Stage("sink", "stdout", "show", {}, loose), ""))
    root = file.absolute().parent
    written = write(outputs, root)
    if not (project_around(root) or (root / "requirements.txt").is_file()):
        for name, modules in written.modules.items():
            if pins := _pins(modules):
                written.components[name].setdefault("requirements", pins)
    text = json.dumps(written.value(keys), indent=2, ensure_ascii=False) + "\n"
    files = written.files | {file.name: text.encode()}
    for name, code in (written.code | {file.name: text.encode()}).items():
        _refuse_secrets(name, code)
    for name, data in files.items():
        _refuse_to_overwrite(root / name, data, home_of(file) / "saved" / name)
    for name, data in files.items():
        write_if_changed(root / name, data)
        write_if_changed(home_of(file) / "saved" / name, _digest(data))
    write_if_changed(home_of(file).parent / ".gitignore", b"*\n")
    return file


def _refuse_secrets(name: str, code: bytes) -> None:
    assigned = (it.decode() for it in re.findall(rb"(?m)^(\w+) = ['\"][^'\"]", code))
    if secret := variable_within(code) or next((it for it in assigned if is_secret_name(it, it)), ""):
        mend = 'Read os.environ within the function, or give "${NAME}" as an option.'
        raise UsageError(f"The value of {secret} would be written out with {name}. {mend}")


def _refuse_to_overwrite(path: Path, data: bytes, record: Path) -> None:
    if (
        path.exists()
        and (old := path.read_bytes()) != data
        and not (record.is_file() and record.read_bytes() == _digest(old))
    ):
        raise UsageError(f"{shown(path)} is not as a flow saved it, and is never overwritten. Move it away.")


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _pins(modules: set[str]) -> list[str]:
    """The versions that the flow was tried with."""
    if not (tops := {module.partition(".")[0] for module in modules} - {*sys.stdlib_module_names, "broker_runtime"}):
        return []
    providers = metadata.packages_distributions()
    names = {name for top in tops for name in providers.get(top, ()) if name not in _IN_EVERY_IMAGE}
    return [f"{name}=={metadata.version(name)}" for name in sorted(names)]


def picture(outputs: tuple[Output, ...]) -> str:
    names = names_of(outputs)
    nodes = [_node(stage, name) for stage, name in names.items()]
    connections = [
        Connection(source=names[it.stage], source_port=it.port, target=name, target_port=it.into or DEFAULT_PORT)
        for stage, name in names.items()
        for it in stage.inputs
    ]
    return svg(Blueprint(name="flow", nodes=nodes, connections=connections))


def _node(stage: Stage, name: str) -> Node:
    if stage.kind == "packets":
        return Node(container_name=name, kind="broker", uses="from Python")
    kind: Any = stage.kind
    uses = (
        str(stage.uses)
        if isinstance(stage.uses, str | Path)
        else "class"
        if isinstance(stage.uses, type)
        else "function"
    )
    return Node(
        container_name=name, kind=kind, uses=uses, replicas=it if type(it := stage.keys.get("replicas")) is int else 1
    )


def outline_text(outputs: tuple[Output, ...]) -> str:
    names = names_of(outputs)
    links = [it if isinstance(it, str) else f"{it['from']} -> {it['to']}" for it in connections_of(names)]
    return ", ".join(links or names.values())
