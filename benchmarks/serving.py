"""Served models, called by wrk on the same cores.

python benchmarks/serving.py [rates] [streams] [slow] [overload] [rollouts] [uploads] [--peers PYTHON] [--containers]

PYTHON has mosec and LitServe. They may report their usage, so run this in a network namespace with loopback alone.
"""

import argparse
import asyncio
import json
import os
import re
import resource
import signal
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import uvloop
from harness import COMPOSE, HERE, chain, write_solution

QUIETLY = {"stdout": subprocess.DEVNULL, "stderr": None if os.environ.get("LOGS") else subprocess.DEVNULL}
SCRIPT = """
wrk.method, wrk.body, wrk.headers["Content-Type"] = "POST", '{"x": %d}', "application/json"
function done(run, latency)
  local lost = run.errors.connect + run.errors.read + run.errors.write + run.errors.timeout + run.errors.status
  local figures = '{"count": %%d, "rate": %%f, "failed": %%d, "median": %%f, "p99": %%f, "most": %%f}\\n'
  io.write(figures:format(run.requests, run.requests / run.duration * 1e6, lost,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, latency.max / 1e3))
end
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def post(port, body, media="application/json"):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    request = Request(f"http://127.0.0.1:{port}/p", data, {"Content-Type": media})
    with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
        return json.loads(response.read() or "null")


def wait_for(port, process):
    while process.poll() is None:
        try:
            return post(port, {"x": 0})
        except HTTPError as error:
            if error.code < 500:
                return None
        except OSError:
            pass
        time.sleep(0.2)
    raise SystemExit("The server did not start. Set LOGS=1 to see why.")


@contextmanager
def composer(brick, command=("run",), together=0, api=None, **keys):
    """`together` is the number of processes that each have all three components."""
    port = free_port()
    endpoint = {"broker": "endpoint", "port": port, "route": "/p", "public": True, **(api or {})}
    solution = chain(api=endpoint, model={"brick": brick, **keys}, out={"sink": "reply"})
    if together:
        endpoint["replicas"] = together
        solution["together"] = [{"components": ["api", "model", "out"], "replicas": together}]
    with tempfile.TemporaryDirectory() as folder:
        file = write_solution(Path(folder), solution)
        with subprocess.Popen([*COMPOSE, command[0], file, *command[1:]], **QUIETLY) as run:
            try:
                wait_for(port, run)
                yield port, file, run
            finally:
                run.terminate()
        if command[0] == "up":
            subprocess.run(["docker", "compose", "down", "--rmi", "all"], cwd=folder, capture_output=True)


@contextmanager
def peer(python, name, seconds):
    env = os.environ | {"SERVER": name, "PORT": str(port := free_port()), "MODEL_SECONDS": str(seconds)}
    with subprocess.Popen([python, HERE / "serving_peers.py"], env=env, start_new_session=True, **QUIETLY) as server:
        try:
            wait_for(port, server)
            yield (port,)
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@contextmanager
def calling(port, callers, seconds, x=21):
    """Gives the figures, which are there once it is over. Leaving early ends it."""
    figures = {}
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        print(SCRIPT % x, file=script, flush=True)
        command = ["wrk", "-t1", f"-c{callers}", f"-d{seconds}s", "--timeout", "60s", "-s", script.name]
        with subprocess.Popen([*command, f"http://127.0.0.1:{port}/p"], stdout=subprocess.PIPE, text=True) as wrk:
            try:
                yield figures, wrk
            finally:
                wrk.send_signal(signal.SIGINT)
            figures.update(json.loads(wrk.communicate()[0].splitlines()[-1]))


def load(port, callers, seconds, x=21):
    with calling(port, callers, seconds, x) as (figures, wrk):
        wrk.wait()
    assert not figures["failed"], figures
    return figures


def rates(options):
    print(f"{'model':6} {'server':18} {'requests/s':>10} {'99th ms':>8} {'one caller, median ms':>22}")
    for seconds in options.models:
        keys = {"command": options.command, "batch_size": 64, "env": {"MODEL_SECONDS": str(seconds)}}
        servers = {"Composer": composer("served.py:process_batch", **keys)}
        if options.together:
            servers |= {f"Together, on {n}": composer("served.py:process_batch", together=n, **keys) for n in (1, 2)}
        servers |= {name: peer(options.peers, name, seconds) for name in ("mosec", "LitServe") if options.peers}
        for name, server in servers.items():
            with server as (port, *_):
                assert post(port, {"x": 21}) == {"y": 42}
                one, many = load(port, 1, 1), load(port, 256, options.seconds)
                figures = f"{many['rate']:10.0f} {many['p99']:8.1f} {one['median']:22.2f}"
                print(f"{seconds * 1e3:3.0f} ms {name:18} {figures}", flush=True)


async def ask(port, x, accept="application/json"):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    body = json.dumps({"x": x})
    writer.write(f"POST /p HTTP/1.0\r\nAccept: {accept}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    return int((await reader.readuntil(b"\r\n\r\n")).split()[1]), reader, writer


def streams(options):
    async def delays(port):
        _, lines, writer = await ask(port, 100, "application/x-ndjson")
        late = [(time.monotonic() - float(line)) * 1e3 async for line in lines]
        assert len(late) == 100
        writer.close()
        return late

    async def crowd(port):
        return await asyncio.gather(*(delays(port) for _ in range(200)))

    with composer("served.py:tokens", options.command, in_flight=200) as (port, *_):
        callers = uvloop.run(crowd(port))
    first, every = sorted(late[0] for late in callers), sorted(each for late in callers for each in late)
    print(f"200 streams, from yield to caller. First token: median {first[100]:.1f} ms, at most {first[-1]:.1f} ms.")
    print(f"All tokens: median {every[10_000]:.1f} ms, 99th {every[19_800]:.1f} ms, at most {every[-1]:.1f} ms.")


def slow(options):
    for keys in ({"replicas": 2}, {"in_flight": 8}):
        with composer("served.py:sleep", options.command, api={"timeout": 60}, **keys) as (port, *_):
            (long := threading.Thread(target=post, args=(port, {"x": options.slow}))).start()
            time.sleep(0.1)
            figures = load(port, 16, options.slow - 1, x=0)
            assert long.is_alive()
            long.join()
        print(f"Beside a request of {options.slow} s, with {keys}: 99th {figures['p99']:.1f} ms, at most", end=" ")
        print(f"{figures['most']:.1f} ms, of {figures['count']} requests.", flush=True)


def overload(options):
    async def timed(port, delay):
        await asyncio.sleep(delay)
        began = time.monotonic()
        status, _, writer = await ask(port, 1)
        writer.close()
        return status, int(delay), (time.monotonic() - began) * 1e3

    async def offer(port):
        return await asyncio.gather(*(timed(port, number / 300) for number in range(300 * 6)))

    keys = {"batch_size": 1, "env": {"MODEL_SECONDS": "0.01"}, "api": {"max_wait": "200ms"}}
    with composer("served.py:process_batch", options.command, **keys) as (port, *_):
        answers = uvloop.run(offer(port))
    for status in (200, 503):
        seconds = [[ms for own, at, ms in answers if (own, at) == (status, second)] for second in range(6)]
        medians = ", ".join(f"{statistics.median(each):.0f} ms of {len(each)}" for each in seconds)
        print(f"300 a second offered to a model that does 100. Status {status}, by second: {medians}")


def rollouts(options):
    command = options.command if options.containers else ("run", "--watch")
    with composer("served.py:version", command, env={"LOAD_SECONDS": "1"}) as (port, file, _):
        brick = file.with_name("served.py")
        with calling(port, 64, 600) as (figures, _):
            for version in range(1, 6):
                brick.write_text(re.sub(r"VERSION = \d+", f"VERSION = {version}", brick.read_text()))
                if options.containers:
                    subprocess.run([*COMPOSE, "up", file, "--detach", *command[1:]], check=True, **QUIETLY)
                while not options.containers and post(port, {"x": 0}) != {"y": version}:
                    time.sleep(0.05)
                assert all(post(port, {"x": 0}) == {"y": version} for _ in range(100))
    print(f"5 roll-outs under 64 callers: {figures['failed']} of {figures['count']} requests failed,", end=" ")
    print(f"the slowest took {figures['most']:.0f} ms, and no answer was of the old version afterwards.")


def uploads(options):
    resource.setrlimit(resource.RLIMIT_NOFILE, (most := resource.getrlimit(resource.RLIMIT_NOFILE)[1], most))
    with composer("served.py:measure", api={"max_body": "50MB"}) as (port, _, run):
        [api] = [it for it in psutil.Process(run.pid).children(True) if "/api/" in " ".join(it.cmdline())]

        def peak():
            return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{api.pid}/status").read_text())[1]) >> 10

        before = peak()
        with suppress(HTTPError):
            raise AssertionError(post(port, bytes(1_000_000_000), "image/png"))
        print(f"1 GB is refused. The endpoint's peak memory: {before} MiB before, {peak()} MiB after.")
        began = time.monotonic()
        assert post(port, bytes(50_000_000), "image/png") == 50_000_000
        print(f"50 MB is answered in {time.monotonic() - began:.2f} s, with a peak of {peak()} MiB.")
    with composer("served.py:process_batch", batch_size=64) as (port, *_), ExitStack() as held:
        alone = load(port, 64, 2)
        for number in range(10_000):
            start = [b"", b"POST /p HTTP/1.1\r\nHo", b"POST /p HTTP/1.1\r\nContent-Length: 4000000\r\n\r\n{"]
            held.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(start[number % 3])
        for name, figures in (("alone", alone), ("beside 10,000 idle and slow connections", load(port, 64, 2))):
            print(f"64 callers {name}: {figures['rate']:.0f} a second, 99th {figures['p99']:.1f} ms.")


def main():
    parts = {part.__name__: part for part in (rates, streams, slow, overload, rollouts, uploads)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--models", type=float, nargs="+", default=[0, 0.005], help="seconds for a batch")
    parser.add_argument("--slow", type=int, default=30, help="seconds of the slow request")
    parser.add_argument("--peers")
    parser.add_argument("--together", action="store_true")
    parser.add_argument("--containers", action="store_true")
    options = parser.parse_args()
    options.command = ("up", "--base-image", "host") if options.containers else ("run",)
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
