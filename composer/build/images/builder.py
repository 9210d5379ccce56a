"""The two things that need a running container: system packages, and native code that comes as source."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

from composer.build.images import store
from composer.build.images.base import Base, local_name
from composer.build.images.image import Image
from composer.build.images.layers import Entry, Files, tar_stream
from composer.build.images.layout import PYTHON
from composer.build.images.lock import Pin
from composer.build.images.private import public_files
from composer.build.images.progress import say
from composer.build.images.requirements import Requirements, without_credentials
from composer.build.images.survey import survey
from composer.errors import ComposerError, UsageError

NETWORK = "COMPOSER_BUILD_NETWORK"
_TOOLCHAIN = ("build-essential", "git")
_PACKAGE = r"[a-z0-9][a-z0-9+.-]*(:\w+)?([=/][\w.+:~-]+)?"
_PIP_SETTINGS = {"UV_INDEX_URL": "PIP_INDEX_URL", "UV_DEFAULT_INDEX": "PIP_INDEX_URL"}
_PIP_SETTINGS |= {"UV_EXTRA_INDEX_URL": "PIP_EXTRA_INDEX_URL", "UV_INDEX": "PIP_EXTRA_INDEX_URL"}
_LOG_LINES = 20


def apt_command(packages: Sequence[str]) -> str:
    for package in packages:
        if not re.fullmatch(_PACKAGE, package):
            raise UsageError(f'"{package}" in system_packages is not a Debian package. Write NAME or NAME=VERSION.')
    install = f"DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends {' '.join(sorted(packages))}"
    return f"apt-get update && {install} && rm -rf /var/lib/apt/lists/*"


def with_system_packages(base: Base, packages: Sequence[str], component: str) -> Base:
    if not survey(base.image).apt:
        raise UsageError(
            f'{component} has "system_packages", but its base ({base.name}) has no apt-get. '
            'Name a Debian or Ubuntu image as its "base_image".'
        )
    command = apt_command(packages)

    def install() -> Image:
        from composer.build.images.engine import connect

        engine = connect(f", as {component} needs it for system packages")
        committed = _install(base.image, packages, component)
        added = engine.save(committed).layers[len(base.image.layers) :]
        engine.remove(committed)
        return Image(base.image.architecture, base.image.settings, (*base.image.layers, *added))

    return dataclasses.replace(base, image=store.remember(("system", base.image.id, command), Image, install))


def build_package(requirements: Requirements, pin: Pin, base: Base, folder: Path) -> Path:
    """Compile one package in a container of the base, and return the folder that it is unpacked in."""
    import io
    import tarfile

    from composer.build.images.engine import connect, reporting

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
    with reporting(f"build {pin.name}"):
        container = _run(image, command, files, settings, f"{requirements.component}: {pin.name}")
        try:
            built = b"".join(engine.api.get_archive(container, "/built")[0])
        finally:
            engine.api.remove_container(container, v=True)
    with tarfile.open(fileobj=io.BytesIO(built)) as tar:
        tar.extractall(folder, filter="data")
    return folder / "built"


def _with_compiler(base: Image, component: str) -> str:
    """Its name in the engine, where it stays: it is large, and no image is built on it."""
    from composer.build.images.engine import connect

    if not survey(base).apt:
        return _loaded(base)
    name = f"{local_name(base)}-compiler"
    if not connect().inspect(name):
        connect().api.tag(_install(base, _TOOLCHAIN, component), *name.rsplit(":", 1))
    return name


def _install(base: Image, packages: Sequence[str], component: str) -> str:
    """The ID of a new image in the engine."""
    from composer.build.images.engine import connect, reporting

    say(f"Installing {', '.join(packages)} for {component}")
    with reporting(f"install system packages for {component}"):
        command = ["sh", "-c", apt_command(packages)]
        container = _run(_loaded(base), command, {}, {}, f"{component}: its system packages")
        try:
            return str(connect().api.commit(container)["Id"])
        finally:
            connect().api.remove_container(container, v=True)


def _loaded(image: Image) -> str:
    from composer.build.images.engine import connect

    if not connect().inspect(name := local_name(image)):
        connect().load(name, image)
    return name


def _run(image: str, command: list[str], files: Files, env: dict[str, str], what: str) -> str:
    """The container, once the command has succeeded in it."""
    from composer.build.images.engine import connect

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
    except BaseException:
        engine.api.remove_container(container, v=True, force=True)
        raise
    return container
