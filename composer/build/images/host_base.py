"""A base image made of this machine's own CPython and the libraries that it needs, for sites with no registry."""

import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

from composer.build.images import store
from composer.build.images.bytecode import HOST_PYTHON
from composer.build.images.image import Image
from composer.build.images.layers import Entry, Folder, Symlink, write_layer
from composer.build.images.platforms import host_architecture
from composer.errors import UsageError

_PREFIX = "usr/local"
_CERTIFICATES = "etc/ssl/certs/ca-certificates.crt"
_PROGRAMS = ("bin/sh", "bin/chmod", "bin/mkdir", "usr/bin/env")
_LEFT_OUT = re.compile(
    r"__pycache__|(site|dist)-packages|tests?|idlelib|_?tkinter.*|turtledemo|ensurepip|config-3.*|_test.*"
    r"|sitecustomize\.py|EXTERNALLY-MANAGED|posix|right|localtime"
)
# What manylinux wheels take for granted, and what the C library loads to look up names.
_LIBRARIES = r"lib(stdc\+\+|gcc_s|gomp|pthread|dl|rt|m|util|z|crypt|resolv|nss_dns|nss_files|expat)\.so\.\d+"
_SYSTEM_FILES: dict[str, Entry] = {
    "tmp": Folder(0o1777),
    "etc/passwd": b"root:x:0:0:root:/tmp:/bin/sh\n",
    "etc/group": b"root:x:0:\n",
    "etc/nsswitch.conf": b"passwd: files\ngroup: files\nhosts: files dns\n",
    f"{_PREFIX}/bin/python3": Symlink(f"python{HOST_PYTHON}"),
    f"{_PREFIX}/bin/python": Symlink("python3"),
}
_ENV = [
    f"PATH=/{_PREFIX}/bin:/usr/bin:/bin",
    f"LD_LIBRARY_PATH=/{_PREFIX}/lib",
    f"SSL_CERT_FILE=/{_CERTIFICATES}",
    f"PIP_CERT=/{_CERTIFICATES}",
    "LANG=C.UTF-8",
]


def can_serve(python: str, architecture: str) -> bool:
    return sys.platform == "linux" and python == HOST_PYTHON and architecture == host_architecture()


def host_image(python: str, architecture: str) -> Image:
    if not can_serve(python, architecture):
        raise UsageError(
            f"The host base is this machine's Python {HOST_PYTHON} for {sys.platform}/{host_architecture()}, "
            f"but Python {python} for linux/{architecture} is wanted. Name another base with --base-image."
        )
    # Upgrading Python or any system library changes one of these.
    watched = (Path(sys.executable).resolve(), Path("/etc/ld.so.cache"), Path("/", _CERTIFICATES))
    stamps = [(str(path), path.stat().st_mtime_ns) for path in watched if path.exists()]
    return store.remember(("host base", stamps), Image, lambda: _assemble(architecture))


def _assemble(architecture: str) -> Image:
    import zoneinfo

    stdlib = f"{_PREFIX}/{sys.platlibdir}/python{HOST_PYTHON}"
    programs = {f"{_PREFIX}/bin/python{HOST_PYTHON}": Path(sys.executable).resolve()}
    programs |= {name: Path("/", name).resolve() for name in _PROGRAMS if Path("/", name).exists()}
    library = dict(_tree(stdlib, Path(sysconfig.get_path("stdlib"))))
    extensions = [path for path in library.values() if path.suffix == ".so"]
    files: dict[str, Entry] = {**_SYSTEM_FILES, f"{stdlib}/lib-dynload": Folder(), **programs, **library}
    files |= _shared_libraries([*programs.values(), *extensions])
    files |= _pip()
    files |= _certificates()
    for zones in [Path(folder) for folder in zoneinfo.TZPATH if Path(folder).is_dir()][:1]:
        files |= _tree("usr/share/zoneinfo", zones)
    return Image(architecture, {"Env": _ENV, "Cmd": ["python3"]}, (write_layer("base", files),))


def _tree(place: str, root: Path) -> Iterator[tuple[str, Path]]:
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not _LEFT_OUT.fullmatch(name)]
        for path in (Path(folder, name) for name in names if not _LEFT_OUT.fullmatch(name)):
            if path.is_file():
                yield f"{place}/{path.relative_to(root)}", path


def _shared_libraries(binaries: list[Path]) -> dict[str, Path]:
    linked = _linked(binaries)
    folders = dict.fromkeys(path.parent for path in linked.values() if path.name.startswith(("libc.", "libz.")))
    expected = {
        f"{_PREFIX}/lib/{path.name}": path
        for folder in reversed(folders)
        for path in folder.iterdir()
        if re.fullmatch(_LIBRARIES, path.name) and path.is_file()
    }
    return _linked(expected.values()) | expected | linked


def _linked(binaries: Iterable[Path]) -> dict[str, Path]:
    if not shutil.which("ldd"):
        raise UsageError("The host base needs the program ldd. Install it, or name another base with --base-image.")
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    found = re.findall(r"^\t(?:(\S+) => )?(/.*) \(0x", listing, re.MULTILINE)
    # The dynamic loader is listed by its path, and must stay there.
    return {
        f"{_PREFIX}/lib/{name}" if name and "/" not in name else (name or path)[1:]: Path(path) for name, path in found
    }


def _pip() -> dict[str, bytes]:
    """Only the generated Dockerfile needs it."""
    import zipfile

    folders = (Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled"), sysconfig.get_config_var("WHEEL_PKG_DIR"))
    wheels = [wheel for folder in folders if folder for wheel in sorted(Path(folder).glob("pip-*.whl"))]
    if not wheels:
        return {}
    packages = site.getsitepackages([f"/{_PREFIX}"])[-1][1:]
    with zipfile.ZipFile(wheels[-1]) as wheel:
        return {f"{packages}/{name}": wheel.read(name) for name in wheel.namelist() if not name.endswith(("/", ".exe"))}


def _certificates() -> dict[str, Path]:
    import ssl

    import certifi

    bundles = (Path("/", _CERTIFICATES), Path(ssl.get_default_verify_paths().openssl_cafile), Path(certifi.where()))
    return {_CERTIFICATES: next(bundle for bundle in bundles if bundle.is_file())}
