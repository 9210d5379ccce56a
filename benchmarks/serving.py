"""Requests a second and latency of a served flow of three bricks. The callers share its cores, and check each answer.

python benchmarks/serving.py [--seconds 5] [--replicas 2] [--containers]
"""

import argparse
import asyncio
import json
import socket
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import COMPOSE, chain

BRICKS = """
from dataclasses import dataclass

@dataclass
class Reading:
    id: int
    celsius: float

@dataclass
class Verdict:
    id: int
    hot: bool

def clamp(reading: Reading) -> Reading:
    return Reading(reading.id, min(reading.celsius, 100))

def convert(reading: Reading) -> dict:
    return {"id": reading.id, "fahrenheit": reading.celsius * 1.8 + 32}

def judge(packet: dict) -> Verdict:
    return Verdict(packet["id"], packet["fahrenheit"] > 86)
"""


@contextmanager
def served(sink, replicas, containers):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    bricks = {name: {"brick": f"bricks.py:{name}", "replicas": replicas} for name in ("clamp", "convert", "judge")}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "solution.json")
        file.with_name("bricks.py").write_text(BRICKS)
        file.write_text(
            json.dumps({"name": "serving", **chain(api={"broker": "endpoint", "port": port}, **bricks, out=sink)})
        )
        token = subprocess.check_output([*COMPOSE, "token", file], text=True).strip()
        command = ["up", file, "--base-image", "host"] if containers else ["run", file]
        with subprocess.Popen([*COMPOSE, *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            try:
                while run.poll() is None:
                    with suppress(OSError, EOFError):
                        asyncio.run(measure(port, token, 1, 0.5))
                        break
                    time.sleep(0.2)
                yield port, token
            finally:
                run.terminate()
        if containers:
            subprocess.run(["docker", "compose", "down", "--rmi", "all"], cwd=folder, capture_output=True)


async def keep_calling(port, token, number, until, latencies):
    """A client library would take more of the cores than the server does."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = f"POST / HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\nContent-Length: %d\r\n\r\n".encode()
    while (started := time.perf_counter()) < until:
        number += 1
        body = b'{"id":%d,"celsius":%d.5}' % (number, number % 60)
        writer.write(head % len(body) + body)
        answer = await reader.readuntil(b"\r\n\r\n")
        if not answer.startswith(b"HTTP/1.1 202"):
            expected = b'{"id":%d,"hot":%b}' % (number, b"true" if number % 60 >= 30 else b"false")
            assert await reader.readuntil(b"}") == expected, answer
        latencies.append(time.perf_counter() - started)
    writer.close()


async def measure(port, token, callers, seconds):
    latencies, started = [], time.perf_counter()
    await asyncio.gather(*(keep_calling(port, token, n * 10**9, started + seconds, latencies) for n in range(callers)))
    return len(latencies) / (time.perf_counter() - started), latencies


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--containers", action="store_true")
    options = parser.parse_args()
    print(f"{'sink':6} {'callers':>7} {'requests/s':>10} {'median ms':>10} {'99th ms':>8}")
    for sink in ({"sink": "reply"}, {"sink": "jsonl", "path": "out/verdicts.jsonl"}):
        with served(sink, options.replicas, options.containers) as (port, token):
            for callers in (1, 64):
                rate, latencies = asyncio.run(measure(port, token, callers, options.seconds))
                cuts = statistics.quantiles(latencies, n=100, method="inclusive")
                print(
                    f"{sink['sink']:6} {callers:7} {rate:10.0f} {cuts[49] * 1e3:10.2f} {cuts[98] * 1e3:8.1f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
