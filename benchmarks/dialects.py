"""Records a second of Titan and Pyleus bricks on the small-records workload, and of a gRPC model as a `service`.

python -m benchmarks.dialects [bricks] [service] [--count N] [--containers]
"""

import argparse
import json
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import COMPOSE, HERE, chain, figures_in, on_composer, rate, small_records_rate, write_solution

BRICKS = {
    "Composer's own, untyped": ("dicts.py:source", "dicts.py:enrich", "dicts.py:keep"),
    "Titan": ("titan.py:Source", "titan.py:Enrich", "titan.py:Keep"),
    "Pyleus": ("storm.py:Source", "storm.py:Enrich", "storm.py:Keep"),
    "Pyleus, each tuple acked": ("storm.py:AckedSource", "storm.py:Enrich", "storm.py:Keep"),
}
MODEL_IMAGE = "localhost/benchmark-model:1"
CALLS_BY_WAIT = {0: 20_000, 1: 5_000, 10: 1_000}  # by the milliseconds that the model takes


def bricks_rate(folder, source, enrich, keep, count):
    solution = chain(
        source={"brick": source, "options": {"count": count}},
        enrich={"brick": enrich},
        keep={"brick": keep},
        sink={"brick": "last.py:Sink", "options": {"last": count - 1}},
    )
    command, log = [*COMPOSE, "run", "--fresh", write_solution(folder, solution)], ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout:
            log += line
            if '"ended"' in line:
                process.send_signal(signal.SIGINT)
    assert '"ended"' in log, log
    return small_records_rate(figures_in(log), count)


def calling(count, **model):
    source = {"brick": "dicts.py:source", "options": {"count": count}}
    return chain(source=source, model={"proto": "model.proto", **model}, sink={"brick": "dicts.py:Sink"})


def plain_rate(address, count):
    return float(subprocess.check_output([sys.executable, "model.py", "call", address, str(count)], cwd=HERE / "flows"))


def service_rates(folder, wait, count):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    with subprocess.Popen([sys.executable, "model.py", "serve", address, str(wait)], cwd=HERE / "flows") as server:
        try:
            return plain_rate(address, count), rate(on_composer(folder, calling(count, address=address)), count)
        finally:
            server.kill()


def container_rates(folder, wait, count):
    """The model's image takes Python and gRPC from a brick's, and runs none of Composer."""

    def docker(*arguments):
        return subprocess.run(["docker", *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout

    needing = {"brick": "dicts.py:source", "options": {"count": 1}, "requirements": ["grpcio-tools"]}
    file = write_solution(folder, chain(source=needing, sink={"sink": "stdout"}))
    subprocess.run([*COMPOSE, "build", file, "--base-image", "host"], check=True, capture_output=True)
    base = json.loads((folder / "blueprint.json").read_text())["nodes"][0]["image"]
    command = json.dumps(["python3", "model.py", "serve", "[::]:8061", str(wait)])
    (folder / "Dockerfile").write_text(f"FROM {base}\nCOPY model.* /m/\nWORKDIR /m\nHEALTHCHECK NONE\nCMD {command}")
    docker("build", "--tag", MODEL_IMAGE, ".")
    alone = docker("run", "--detach", MODEL_IMAGE).strip()
    try:
        plain = plain_rate(docker("inspect", "-f", "{{.NetworkSettings.IPAddress}}", alone).strip() + ":8061", count)
        return plain, rate(on_composer(folder, calling(count, service=MODEL_IMAGE), containers=True), count)
    finally:
        docker("rm", "--force", alone)
        docker("compose", "down", "--rmi", "all")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["bricks", "service"])
    parser.add_argument("--count", type=int, default=1_000_000)
    parser.add_argument("--containers", action="store_true", help="the model and the solution in containers")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name, bricks in BRICKS.items() if "bricks" in arguments.parts else ():
            print(f"{name:28} {bricks_rate(Path(scratch, 'bricks'), *bricks, arguments.count):12,.0f}", flush=True)
        for wait, count in CALLS_BY_WAIT.items() if "service" in arguments.parts else ():
            measure = container_rates if arguments.containers else service_rates
            plain, ours = measure(Path(scratch, "service"), wait, count)
            print(f"a model of {wait:2} ms: plain {plain:7,.0f}  service {ours:7,.0f}  {ours / plain:.1f}x", flush=True)


if __name__ == "__main__":
    main()
