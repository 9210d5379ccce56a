"""The two things that need a running container: system packages, and native code that comes as source."""

import io
import os
import re
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from composer.build.images.base import Base, local_name
from composer.build.images.engine import connect, reporting
from composer.build.images.image import Image
from composer.build.images.layers import Entry, Files, tar_stream
from composer.build.images.layout import PYTHON
from composer.build.images.lock import Pin
from composer.build.images.progress import say
from composer.build.images.recipe import apt_command
from composer.build.images.requirements import Requirements, without_credentials
from composer.build.images.survey import survey
from composer.errors import ComposerError
from composer.spec.own_files import public_files

NETWORK = "COMPOSER_BUILD_NETWORK"
_TOOLCHAIN = ("build-essential", "git")
_PIP_SETTINGS = {"UV_INDEX_URL": "PIP_INDEX_URL", "UV_DEFAULT_INDEX": "PIP_INDEX_URL"}
_PIP_SETTINGS |= {"UV_EXTRA_INDEX_URL": "PIP_EXTRA_INDEX_URL", "UV_INDEX": "PIP_EXTRA_INDEX_URL"}
_LOG_LINES = 20


def install_system_packages(base: Image, packages: Sequence[str], component: str) -> Image:
    engine = connect(f", as {component} needs it for system packages")
    committed = _install(base, packages, component)
    added = engine.save(committed).layers[len(base.layers) :]
    engine.remove(committed)
    return Image(base.architecture, base.settings, (*base.layers, *added))


def build_package(requirements: Requirements, pin: Pin, base: Base, folder: Path) -> Path:
    """Compile one package in a container of the base, and return the folder that it is unpacked in."""
    engine = connect(f", as {pin.name} has no wheel and must be compiled in a container")
    image = _with_compiler(base.image, requirements.component)
    files: dict[str, Entry] = {}
    source = ""
    if path := requirements.local_path(pin):
        files = {f"source/{name or path.name}": file for name, file in public_files(path).items()}
        source = "file:///source" if path.is_dir() else f"file:///source/{path.name}"
    files["requirements.txt"] = "\n".join((*requirements.index_options, requirements.line(pin, source))).encode()
    settings = {
        pip: re.sub(r"(?<!\S)[\w-]+=", "", os.environ[uv]) for uv, pip in _PIP_SETTINGS.items() if uv in os.environ
    }
    command = [
        PYTHON,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-compile",
        "--target=/built",
        "-r",
        "/requirements.txt",
    ]
    what = f"{requirements.component}: {pin.name}"
    try:
        with reporting(f"build {pin.name}"), _container_after(image, command, files, settings, what) as container:
            built = b"".join(engine.api.get_archive(container, "/built")[0])
    except ComposerError as error:
        if survey(base.image).apt:
            raise
        raise ComposerError(
            f"{error}\n{pin.name} has no wheel for {base.name}, which has no apt-get to add a compiler with. "
            f"Use a Debian base, such as python:{base.python}-slim, or one that has a compiler and the headers."
        ) from None
    with tarfile.open(fileobj=io.BytesIO(built)) as tar:
        tar.extractall(folder, filter="data")
    return folder / "built"


def _with_compiler(base: Image, component: str) -> str:
    """Its name in the engine, where it stays: it is large, and no image is built on it."""
    if not survey(base).apt:
        return _loaded(base)
    name = f"{local_name(base)}-compiler"
    if not connect().inspect(name):
        connect().api.tag(_install(base, _TOOLCHAIN, component), *name.rsplit(":", 1))
    return name


def _install(base: Image, packages: Sequence[str], component: str) -> str:
    """The ID of a new image in the engine."""
    say(f"Installing {', '.join(packages)} for {component}")
    with reporting(f"install system packages for {component}"):
        command = ["sh", "-c", apt_command(packages)]
        with _container_after(_loaded(base), command, {}, {}, f"{component}: its system packages") as container:
            return str(connect().api.commit(container)["Id"])


def _loaded(image: Image) -> str:
    if not connect().inspect(name := local_name(image)):
        connect().load(name, image)
    return name


@contextmanager
def _container_after(image: str, command: list[str], files: Files, env: dict[str, str], what: str) -> Iterator[str]:
    """The container, once the command has succeeded in it."""
    engine = connect()
    proxies = {
        key: value for key, value in os.environ.items() if key.lower() in ("http_proxy", "https_proxy", "no_proxy")
    }
    network = engine.api.create_host_config(network_mode=os.environ.get(NETWORK) or "default")
    options = {"user": "0", "entrypoint": [""], "environment": proxies | env, "host_config": network}
    container: str = engine.api.create_container(image, command, **options)["Id"]
    try:
        engine.api.put_archive(container, "/", b"".join(tar_stream(files)))
        engine.api.start(container)
        if engine.api.wait(container)["StatusCode"]:
            log = without_credentials(engine.api.logs(container, tail=_LOG_LINES).decode(errors="replace"))
            architecture = engine.api.inspect_image(image)["Architecture"]
            raise ComposerError(f"{what} could not be installed for linux/{architecture}.\n{log.rstrip()}")
        yield container
    finally:
        engine.api.remove_container(container, v=True, force=True)
