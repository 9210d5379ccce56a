import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from composer.spec.proto_files import read_proto
from tests.support import free_port

HERE = Path(__file__).parent
HOUSES = range(300)
CSV = {"broker": "csv", "path": "houses.csv", "mapping": {"area": "m2"}}


def prepare(project):
    project.write("model.proto", (HERE / "model.proto").read_bytes())
    project.write("model/model.binpb", read_proto(HERE / "model.proto").descriptors)
    project.write("model/model.py", (HERE / "model.py").read_bytes())
    project.write("houses.csv", "id,m2,town\n" + "".join(f"{n},{n},t{n}\n" for n in HOUSES))


def out(name):
    return {"sink": "jsonl", "path": f"out/{name}.jsonl"}


@contextmanager
def serving(project, **env):
    """Gives the keys of a service for a model on loopback, which is restarted when it dies."""
    prepare(project)
    address, over = f"127.0.0.1:{free_port()}", threading.Event()
    env = {**os.environ, "SHARED_FOLDER_PATH": str(project.root), **{key: str(value) for key, value in env.items()}}

    def keep_up():
        while not over.is_set():
            command = [sys.executable, "model.py", "model.binpb", address]
            process = subprocess.Popen(command, cwd=project.root / "model", env=env)
            while process.poll() is None and not over.wait(0.02):
                pass
            process.kill()
            process.wait()

    keeper = threading.Thread(target=keep_up)
    keeper.start()
    try:
        yield {"address": address, "proto": "model.proto"}
    finally:
        over.set()
        keeper.join()
