"""Runs the protobuf compiler."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from composer.errors import ComposerError, UsageError
from composer.folders import PROTOS

_PLACED_ERROR = re.compile(r"^(?P<file>.+?):(?P<line>\d+):\d+: (?!warning)(?P<message>.*)$", re.MULTILINE)
_RUN = "import os, sys, grpc_tools._protoc_compiler as c; sys.exit(c.run_main(list(map(os.fsencode, sys.argv))))"


def compile_descriptors(files: Iterable[Path | str], include: Path | Iterable[Path]) -> bytes:
    """The FileDescriptorSet of `files` and all that they import. Each lies in, or is relative to, an include folder."""
    tools = find_spec("grpc_tools")
    assert tools and tools.origin
    folders = [folder.absolute() for folder in ([include] if isinstance(include, Path) else include)]
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "descriptors")
        arguments = [f"--proto_path=={folder}" for folder in (*folders, Path(tools.origin).parent / "_proto")]
        arguments += ["--include_imports", f"--descriptor_set_out={output}"]
        arguments += [str(Path(file).absolute() if Path(file).exists() else file) for file in files]
        # protoc reports on the standard error stream, which only a process of its own keeps from the user's terminal.
        done = subprocess.run([sys.executable, "-P", "-c", _RUN, *arguments], capture_output=True, text=True)
        if done.returncode:
            placed = [f"{m['file']}:{m['line']}: {m['message']}" for m in _PLACED_ERROR.finditer(done.stderr)]
            raise UsageError("\n".join(placed) or done.stderr.strip())
        return output.read_bytes()


def compile_generated(file: Path) -> bytes:
    """The FileDescriptorSet of health, reflection and, last, a component's own file, beside which this writes.

    Such a file has no mistakes to report, so protoc runs in this process, in a twentieth of the time.
    """
    from grpc_tools.protoc import main

    output = file.with_suffix(".binpb")
    arguments = [f"--proto_path=grpc={PROTOS}", f"--proto_path={file.parent}", f"--descriptor_set_out={output}"]
    if main(["protoc", *arguments, "grpc/health.proto", "grpc/reflection.proto", str(file)]):
        raise ComposerError(f"The generated {file.name} does not compile. This is a fault in Composer.")
    return output.read_bytes()
