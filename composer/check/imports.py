"""Words for a brick that does not import, or that would not in a container."""

from broker_runtime import foreign as dialects
from broker_runtime.system.wording import closest
from composer.check.draft import Draft
from composer.check.needed_imports import needed_imports
from composer.check.probe_format import Failure
from composer.check.ready_made import meant_ready_made
from composer.check.sources import Code
from composer.errors import Mistake
from composer.spec.document import shown
from composer.spec.report import Report

# What RUNTIME_REQUIREMENTS put into every image.
_ALWAYS_THERE = ("broker_runtime", "cloudpickle", "google.protobuf", "grpc", "msgspec", "ormsgpack", "__main__")
_PACKAGES = {
    "bs4": "beautifulsoup4",
    "composer": "brick-composer",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "dotenv": "python-dotenv",
    "PIL": "pillow",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


def wanted_modules(code: Code) -> list[str]:
    return sorted({_top(found.module, found.names) for _, found in code.foreign} - {*_ALWAYS_THERE, *dialects.NAMES})


def refuse_unprovided(draft: Draft, code: Code, missing: list[str], report: Report) -> None:
    """Without requirements, the brick was probed beside Composer's own packages, none of which its image has."""
    absent = set(missing if draft.part.requirements else wanted_modules(code))
    for file, found in needed_imports(code) if absent else ():
        module = _top(found.module, found.names)
        if module in absent and not found.optional:
            absent.remove(module)
            message = _unprovided(module, draft, code)
            at_import = Mistake(shown(file), found.line, "", message, draft.name) if file else None
            report.mistakes.append(at_import or (draft.at / "brick").mistake(message))


def refuse_failure(draft: Draft, code: Code, failure: Failure, report: Report) -> None:
    message = failure.message
    if failure.missing_module and failure.missing_module in wanted_modules(code):
        message = _unprovided(failure.missing_module, draft, code)
    elif failure.missing_module:
        message += f'\nAdd its package to the "requirements" of {draft.name}, or its file to "include".'
    elif failure.missing_file:
        message += f'\nA brick sees only the files that {draft.name} names in "files" or "include".'
    if file := draft.part.sources.get(failure.file):
        report.mistakes.append(Mistake(shown(file), failure.line, "", message, draft.name))
    else:
        report.refuse(draft.at / "brick", message)


def _top(module: str, names: tuple[str, ...]) -> str:
    parts = [*module.split("."), *names[:1]]
    if parts[:2] == ["composer", "flow"]:
        return "broker_runtime"  # which stands in for it
    return ".".join(parts[: 2 if parts[0] == "google" else 1])


def _unprovided(module: str, draft: Draft, code: Code) -> str:
    folder = code.home or code.root
    if meant := closest(module, (file.stem for file in folder.glob("*.py") if file not in code.reached)):
        return f'There is no module "{module}". Did you mean "{meant}"? If it is a package, add it to "requirements".'
    if module == draft.node.uses and (ready_made := meant_ready_made(module)):
        return f'There is no module "{module}".{ready_made}'
    package = _PACKAGES.get(module, "its package")
    if draft.declared_in:
        return (
            f'No requirement of {draft.name} provides the module "{module}".\n'
            + f"Add {package} to {draft.declared_in}."
        )
    return (
        f'No requirement of {draft.name} provides the module "{module}".\n'
        f'Add {package} to "requirements", or to {shown(folder / "requirements.txt")}.'
    )
