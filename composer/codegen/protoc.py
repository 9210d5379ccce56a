"""Runs the protobuf compiler."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from composer.errors import UsageError

_PLACED_ERROR = re.compile(r"^(?P<file>.+?):(?P<line>\d+):\d+: (?!warning)(?P<message>.*)$", re.MULTILINE)
# In a process of its own, as it reports on the standard error stream; `-m grpc_tools.protoc` starts more slowly.
_RUN = (
    "import sys; from grpc_tools._protoc_compiler import run_main; sys.exit(run_main([a.encode() for a in sys.argv]))"
)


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
        done = subprocess.run([sys.executable, "-P", "-c", _RUN, *arguments], capture_output=True, text=True)
        if done.returncode:
            placed = [f"{m['file']}:{m['line']}: {m['message']}" for m in _PLACED_ERROR.finditer(done.stderr)]
            raise UsageError("\n".join(placed) or done.stderr.strip())
        return output.read_bytes()
