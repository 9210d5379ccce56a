"""Pins the Hugging Face models that a solution names, and links their files into its private folder.

The files themselves lie in the Hub client's own cache, so that they are fetched once on a machine.
"""

import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import msgspec

from broker_runtime.system.files import write_atomically
from broker_runtime.system.wording import suggestion
from composer.build.images.lock import Lock
from composer.check.hub import HubFiles
from composer.check.plan import Plan
from composer.errors import ComposerError, UsageError
from composer.folders import models_folder


class _Linked(msgspec.Struct):
    commit: str
    files: list[str]


def fetch_models(plan: Plan, update: bool = False, frozen: bool = False) -> None:
    """Needs no connection once they are pinned and here."""
    lock = Lock(plan.file, update, frozen, plan.has_profiles)
    wanted = {model: name for name, part in plan.parts.items() for model in part.models.values()}
    for model, component in wanted.items():
        with _explained(model, component):
            commit = lock.model(model.name, partial(_commit_of, model))
            folder = models_folder(plan.file) / model.folder
            if not _is_linked(folder, commit):
                sys.stderr.write(f"{component}: fetching {model.repository}/{model.path}".rstrip("/") + "\n")
                _link(model, commit, folder)
    lock.save_models()


def _commit_of(model: HubFiles) -> str:
    if re.fullmatch("[0-9a-f]{40}", model.revision):
        return model.revision
    from huggingface_hub import model_info

    return str(model_info(model.repository, revision=model.revision).sha)


def _is_linked(folder: Path, commit: str) -> bool:
    with suppress(OSError, msgspec.DecodeError):
        linked = msgspec.json.decode(_note_of(folder).read_bytes(), type=_Linked)
        return linked.commit == commit and all((folder / name).is_file() for name in linked.files)
    return False


def _link(model: HubFiles, commit: str, folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    fetch = partial(hf_hub_download, model.repository, revision=commit)
    files = {name: Path(fetch(name)).resolve() for name in _names(model, commit)}
    _note_of(folder).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(file)
    write_atomically(_note_of(folder), msgspec.json.encode(_Linked(commit, list(files))))


def _names(model: HubFiles, commit: str) -> list[str]:
    from huggingface_hub import model_info, try_to_load_from_cache

    if model.path and isinstance(cached := try_to_load_from_cache(model.repository, model.path, revision=commit), str):
        return [model.path] if Path(cached).is_file() else []
    listing = [file.rfilename for file in model_info(model.repository, revision=commit).siblings or ()]
    if model.path in listing:
        return [model.path]
    folder = f"{model.path}/" if model.path else ""
    inside = [name for name in listing if name.startswith(folder) and ".." not in name.split("/")]
    if not inside:
        raise UsageError(f"{model.name} has no {model.path}.{suggestion(model.path, listing, 'Its files are')}")
    matches = {it: [name for name in inside if fnmatchcase(name.removeprefix(folder), it)] for it in model.include}
    for pattern in (pattern for pattern, names in matches.items() if not names):
        raise UsageError(f"No file of {model.name} matches {pattern}.{suggestion(pattern, inside, 'Its files are')}")
    return sorted({name for names in matches.values() for name in names}) or inside


def _note_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.json")


@contextmanager
def _explained(model: HubFiles, component: str) -> Iterator[None]:
    try:
        yield
    except ComposerError:
        raise
    except Exception as error:  # the client raises its own, its HTTP library's, and OSError
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            mend = "Check its name and revision. For a private or gated model, set HF_TOKEN or run `hf auth login`."
            raise UsageError(f"{component}: the Hub does not give {model.name} (HTTP {status}). {mend}") from None
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        mend = 'Try again with a connection, or name a folder of your own in "files".'
        raise ComposerError(f"{component}: {model.name} cannot be fetched ({cause}). {mend}") from None
