import subprocess
import sys

import msgspec
import pytest

from broker_runtime.builtin.preview import PreviewRequest
from broker_runtime.data.blueprint import Node


@pytest.mark.parametrize("asked", [True, False])
def test_a_preview_ends_quietly_when_whoever_started_it_is_gone(project, asked):
    rows = project.write("rows.csv", "n\n1\n")
    node = Node(container_name="rows", kind="broker", uses="csv", settings={"path": str(rows)})
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", PreviewRequest.__module__], **pipes) as process:
        process.stdout.close()
        process.stdin.write(msgspec.json.encode(PreviewRequest(node, str(project.root), 1)) * asked)
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
