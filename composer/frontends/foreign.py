"""Tells the files of Titan, Pyleus and Acumos from ours."""

import importlib
from pathlib import Path

from composer.frontends.translation import Translation
from composer.spec.document import Document

_BY_KEY = {"Flows": "titan", "topology": "pyleus"}


def translation_of(file: Path, document: Document) -> Translation | None:
    keys = document.value if isinstance(document.value, dict) and "components" not in document.value else {}
    for key, system in _BY_KEY.items():
        if key in keys:
            translation: Translation = importlib.import_module(f"{__package__}.{system}").translate(file, document)
            return translation
    return None
