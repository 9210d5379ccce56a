"""What a base image holds, read from its layers without running it."""

import re
from collections.abc import Callable, Iterator
from typing import IO

from msgspec import Struct

from broker_runtime.system.compression import decompressed
from composer.build.images import store
from composer.build.images.bytecode import Compiler
from composer.build.images.image import Image
from composer.build.images.layers import ZSTD, Layer, write_layer

_STDLIB = r"(?P<folder>(?P<prefix>.*)/lib(?:64)?/python(?P<version>3\.\d+))/os\.py"
_OLDEST_GLIBC = 17
_USUAL_GLIBC = 28
_GLIBCS_OF_UV = (_OLDEST_GLIBC, _USUAL_GLIBC, *range(31, 41))
# What the runtime and the usual data libraries import as they start: a third of the standard library.
_AT_START = """
    __future__ _compat_pickle _compression _strptime _sysconfigdata[^/]* _weakrefset ast asyncio base64 bisect bz2
    calendar collections compression concurrent contextlib contextvars copy copyreg csv ctypes dataclasses datetime
    decimal difflib dis email encodings/(__init__|aliases|idna|utf_8|utf_8_sig) enum fnmatch fractions functools glob
    gzip hashlib heapq hmac http importlib inspect ipaddress json keyword linecache locale logging lzma mimetypes
    numbers opcode operator pathlib pickle pkgutil platform pprint queue quopri random re reprlib secrets selectors
    shutil signal socket socketserver ssl string struct subprocess sysconfig tarfile tempfile textwrap threading token
    tokenize traceback types typing urllib uuid warnings weakref zipfile zoneinfo
"""


class Survey(Struct, frozen=True):
    python: str = ""  # empty where none was found
    stdlib: str = ""
    libc: str = f"manylinux_2_{_USUAL_GLIBC}"  # as uv names it
    apt: bool = False


def survey(base: Image) -> Survey:
    return store.remember(("survey of all layers", base.id), Survey, lambda: _survey(base))


def stdlib_bytecode(base: Image, compiler: Compiler) -> list[Layer]:
    """The official images ship none, which would add half a second to every start."""

    def make() -> list[Layer]:
        stdlib = re.escape(survey(base).stdlib)
        wanted = rf"{stdlib}/(({'|'.join(_AT_START.split())})(/\w+)?\.py|__pycache__/dataclasses\..*)"
        found = dict(_files(base, re.compile(wanted).fullmatch))
        if any(name.endswith(".pyc") for name in found):
            return []
        compiled = compiler.compile(found)
        return [write_layer("bytecode of the standard library", compiled)] if compiled else []

    return store.remember(("stdlib bytecode", base.id, compiler.version), list[Layer], make)


def _survey(base: Image) -> Survey:
    telling = re.compile(rf"{_STDLIB}|.*/libc(\.so\.6|-2\.\d+\.so)|lib/ld-musl-.*|usr/bin/apt-get")
    found = dict(_files(base, telling.fullmatch))
    path = base.env.get("PATH", "").split(":")
    libraries = [match for name in found if (match := re.fullmatch(_STDLIB, name))]
    on_path = [match for folder in path for match in libraries if folder == f"/{match['prefix']}/bin"]
    library = next(iter(on_path or libraries), None)
    stated = ".".join(base.env.get("PYTHON_VERSION", "").split(".")[:2])
    return Survey(
        python=library["version"] if library else stated,
        stdlib=library["folder"] if library else "",
        libc=_libc(found),
        apt="usr/bin/apt-get" in found,
    )


def _libc(found: dict[str, bytes]) -> str:
    texts = [text for name, text in found.items() if "/libc" in name]
    versions = [int(minor) for text in texts for minor in re.findall(rb"GLIBC_2\.(\d+)", text)]
    if not versions and any("ld-musl-" in name for name in found):
        return "unknown-linux-musl"
    newest = max(_OLDEST_GLIBC, *versions) if versions else _USUAL_GLIBC
    return f"manylinux_2_{max(minor for minor in _GLIBCS_OF_UV if minor <= newest)}"


def _files(base: Image, wanted: Callable[[str], object]) -> Iterator[tuple[str, bytes]]:
    return ((name, file.read()) for layer in base.layers for name, file in members(layer) if file and wanted(name))


def members(layer: Layer) -> Iterator[tuple[str, IO[bytes] | None]]:
    """Each name, with the content if it is a plain file."""
    import tarfile

    with (
        layer.blob.path.open("rb") as file,
        tarfile.open(fileobj=decompressed(file, ".zst" if layer.media_type == ZSTD else "")) as tar,
    ):
        for member in tar:
            yield member.name.removeprefix("./").lstrip("/"), tar.extractfile(member) if member.isfile() else None
