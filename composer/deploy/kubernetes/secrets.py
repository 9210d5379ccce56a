"""The Secrets that an export names and does not hold: keys, and the values of variables."""

import base64
import os
import tempfile
import time
from collections.abc import Collection, Mapping
from pathlib import Path

from broker_runtime.serving.endpoint.paths import TOKEN_FILE
from composer.deploy.description.service import Config, Deployment, Secret, Service
from composer.deploy.keys import AUTHORITY_LIFE, DAY, FILES, MEMBER_NAME, ensure_keys
from composer.deploy.kubernetes import labels, pods
from composer.deploy.kubernetes.kubectl import Kubectl
from composer.deploy.token import ensure_token
from composer.deploy.variables import variables_in
from composer.errors import UsageError


def read(kubectl: Kubectl, name: str) -> dict[str, bytes]:
    data = (kubectl.find("secret", name) or {}).get("data") or {}
    return {key: base64.b64decode(value) for key, value in data.items()}


def write(kubectl: Kubectl, name: str, values: Mapping[str, bytes]) -> None:
    """Its other values stay. It has no label of ours, so that nothing prunes it."""
    data = {key: base64.b64encode(value).decode() for key, value in values.items()}
    if found := kubectl.find("secret", name):
        kubectl.patch(found, data=data)
    else:
        kubectl.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data})


def provide_keys(kubectl: Kubectl, deployment: Deployment, replace: Collection[str] = ()) -> bool:
    """Adds the files that the cluster lacks, and those to `replace`. Returns whether it had to."""
    changed = False
    for secret in deployment.mounted(Secret):
        name, home = labels.name_of(deployment, secret), secret.folder.parent.parent
        wanted = set(secret.files) - (read(kubectl, name).keys() - set(replace))
        files = _issued(home, [it.name for it in deployment.services]) if wanted.intersection(FILES) else {}
        files |= {TOKEN_FILE: ensure_token(home).read_bytes()} if TOKEN_FILE in wanted else {}
        if files:
            write(kubectl, name, files)
            changed = True
    return changed


def _issued(home: Path, hosts: list[str]) -> dict[str, bytes]:
    """For as long as an authority lasts, as the machine that deploys next may not have this one to renew them with."""
    from broker_runtime.system.certificates import Authority

    authority, now = Authority.read(ensure_keys(home).folder), time.time()
    with tempfile.TemporaryDirectory(dir=home / "keys") as scratch:
        authority.issue(
            folder := Path(scratch, "member"), [MEMBER_NAME, "localhost", *hosts], now - DAY, now + AUTHORITY_LIFE
        )
        return {file: (folder / file).read_bytes() for file in FILES}


def variables_of(service: Service) -> dict[str, bool]:
    return {name: needed for it in service.containers for name, needed in pods.variables_of(it).items()}


def _named(deployment: Deployment) -> set[str]:
    """Not those that a library only looks for, such as AWS's: the user's own credentials stay on this machine."""
    written = variables_in([config.content.decode() for config in deployment.mounted(Config)])
    return {
        name
        for it in deployment.services
        for name in variables_of(it)
        if name in written or not name.startswith("AWS_")
    }


def changed_variables(kubectl: Kubectl, deployment: Deployment) -> dict[str, bytes]:
    """Those that have another value here than there. One that is set only there keeps its value."""
    name = f"{deployment.name}-{pods.VARIABLES}"
    used = [(it, variable, needed) for it in deployment.services for variable, needed in variables_of(it).items()]
    there = read(kubectl, name) if used else {}
    here = {variable: os.fsencode(os.environ[variable]) for variable in _named(deployment) & os.environ.keys()}
    unset = [
        f"{service.application or service.member} uses ${{{variable}}}, which is not set, here or in the Secret {name}."
        for service, variable, needed in used
        if needed and variable not in here | there
    ]
    if unset:
        raise UsageError("\n".join(unset))
    return {variable: value for variable, value in here.items() if there.get(variable) != value}
