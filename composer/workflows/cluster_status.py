"""`compose status --on`: the status of an exported solution, from its connector."""

import pkgutil
from pathlib import Path

import msgspec

from broker_runtime.engine.connector.records import Status
from composer.errors import ComposerError
from composer.spec.frontends import load


def cluster_status(cluster: str, file: Path, namespace: str) -> Status:
    text = pkgutil.resolve_name(f"composer.deploy.{cluster}:read_status")(load(file).name, namespace)
    try:
        return msgspec.json.decode(text, type=Status)
    except msgspec.DecodeError as error:
        raise ComposerError(
            f"The connector's status cannot be read ({error}). Use the Composer that built it."
        ) from None
