"""Tells the files of Titan, Pyleus and Acumos from ours."""

import importlib
from pathlib import Path

from composer.errors import UsageError
from composer.spec.document import Document
from composer.spec.frontends.translation import Translation

_BY_KEY = {"Flows": "titan", "topology": "pyleus"}


def is_blueprint(document: Document) -> bool:
    return "nodes" in _foreign_keys(document)


def translation_of(file: Path, document: Document) -> Translation | None:
    """None for a file that is taken for one of ours."""
    if is_blueprint(document):
        mend = (
            "Name its solution file" if "format_version" in document.value else f"Run `compose convert {document.file}`"
        )
        raise UsageError(f"{document.file} is a blueprint, which is not run as it is. {mend}.")
    for key, system in _BY_KEY.items():
        if key in _foreign_keys(document):
            translation: Translation = importlib.import_module(f"{__package__}.{system}").translate(file, document)
            return translation
    return None


def _foreign_keys(document: Document) -> list[str]:
    return list(document.value) if isinstance(document.value, dict) and "components" not in document.value else []
