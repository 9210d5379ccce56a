"""`compose convert`: write another system's file as a solution.json."""

import json
import os
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from composer.errors import InvalidSolution, UsageError
from composer.spec.document import read_document, shown
from composer.spec.frontends import acumos
from composer.spec.frontends.foreign import is_blueprint, translation_of
from composer.spec.frontends.translation import Translation
from composer.spec.tree import MAX_BYTES

BLUEPRINT = "blueprint.json"
MOST_PROTOS = 1000


def convert(file: Path, out: Path | None) -> tuple[Path, list[str]]:
    """Returns the new file, and what the user should know of it."""
    with tempfile.TemporaryDirectory() as scratch:
        translation, folder = _translate(file.absolute(), out, Path(scratch))
    if translation.mistakes:
        raise InvalidSolution(translation.mistakes)
    text = json.dumps(translation.value, indent=2, ensure_ascii=False) + "\n"
    files = {folder / name: data for name, data in (translation.files | {"solution.json": text.encode()}).items()}
    if taken := [path for path in reversed(files) if os.path.lexists(path)]:
        raise UsageError(f"{shown(taken[0])} exists, and is never overwritten. Move it away.")
    for path, data in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return folder / "solution.json", translation.notices


def _translate(file: Path, out: Path | None, scratch: Path) -> tuple[Translation, Path]:
    unpacked = _unpack(file, scratch) if file.suffix.lower() == ".zip" else file
    document = read_document(unpacked)
    document.file = shown(file) + f"/{BLUEPRINT}" * (unpacked != file)
    if is_blueprint(document):
        translation = acumos.translate(unpacked, document)
        # Not beside the blueprint, as `compose build` writes one of its own.
        return translation, out or Path(translation.value["name"])
    if not (found := translation_of(file, document)):
        raise UsageError(f"{shown(file)} is no Titan flow, Pyleus topology, blueprint.json or solution.zip.")
    if out:
        raise UsageError("The solution names modules from where this file is, so it goes beside it. Remove --out.")
    return found, file.parent


def _unpack(archive: Path, folder: Path) -> Path:
    """The blueprint and the .proto files alone."""
    try:
        with zipfile.ZipFile(archive) as zipped:
            members = [one for one in zipped.infolist() if one.filename.endswith((BLUEPRINT, ".proto"))]
            if len(members) > MOST_PROTOS or sum(one.file_size for one in members) > 16 * MAX_BYTES:
                raise UsageError(f"{shown(archive)} is too large for a solution. Unpack it, and name its {BLUEPRINT}.")
            paths = [zipped.extract(member, folder) for member in members]
    except (OSError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{shown(archive)} cannot be read as a zip archive ({error}). Download it again.") from None
    blueprints = [path for path in paths if PurePosixPath(path).name == BLUEPRINT]
    if not blueprints:
        raise UsageError(f"{shown(archive)} holds no {BLUEPRINT}. Download the solution of a pipeline.")
    return Path(min(blueprints, key=len))
