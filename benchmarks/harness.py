"""Runs one flow on Composer, Bytewax or the ceiling, and reads its figures."""

import json
import math
import os
import shutil
import socket
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

HERE = Path(__file__).parent
COMPOSE = [sys.executable, "-m", "composer"]


def figures_in(log):
    """Counts and totals add up over processes; the run lasts from the first start to the last end."""
    reports = [json.loads(line.partition("FIGURES ")[2]) for line in log.splitlines() if "FIGURES " in line]
    merge = {"started": min, "ended": max, "count": sum, "total": sum}
    names = {name for report in reports for name in report}
    return {name: merge.get(name, max)([report[name] for report in reports if name in report]) for name in names}


def rate(figures, count, arriving=None):
    assert figures["count"] == (count if arriving is None else arriving), figures
    return count / (figures["ended"] - figures["started"])


def small_records_rate(figures, count):
    def total(ids):
        return sum(i % 1000 / 10 * 1.8 + 32 for i in ids if i % 10)

    expected = count // 1000 * total(range(1000)) + total(range(count % 1000))
    assert math.isclose(figures["total"], expected, rel_tol=1e-6), (figures, expected)
    return rate(figures, count, arriving=count - (count + 9) // 10)


def chain(**components):
    return {"components": components, "connections": [f"{a} -> {b}" for a, b in pairwise(components)]}


def small_records(form, count, **source):
    names = ["Source", "Enrich", "Keep", "Sink"] if form == "columns" else ["source", "enrich", "keep", "Sink"]
    needs = {"requirements": ["numpy"]} if form == "columns" else {}
    solution = chain(**{name.lower(): {"brick": f"{form}.py:{name}", **needs} for name in names})
    solution["components"]["source"] |= {"options": {"count": count}, **source}
    return solution


def write_solution(folder, solution):
    shutil.copytree(HERE / "flows", folder, dirs_exist_ok=True)
    (folder / "solution.json").write_text(json.dumps({"name": "benchmark", **solution}))
    return folder / "solution.json"


def on_composer(folder, solution, containers=False, expect=0):
    file = write_solution(folder, solution)
    command = ["up", file, "--base-image", "host"] if containers else ["run", file]
    started = time.perf_counter()
    with subprocess.Popen([*COMPOSE, *command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        log = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) == expect, log
    return figures_in(log) | {"wall": time.perf_counter() - started, "largest MiB": usage.ru_maxrss >> 10}


def on_bytewax(flow, module="bytewax_flow"):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        addresses = ";".join(f"127.0.0.1:{listener.getsockname()[1]}" for listener in (one, other))
    command = [sys.executable, "-m", "bytewax.run", f"{module}:{flow}", "-a", addresses, "-i"]
    started = time.perf_counter()
    processes = [subprocess.Popen([*command, index], cwd=HERE, stdout=subprocess.PIPE, text=True) for index in "01"]
    log = "".join(process.communicate()[0] for process in processes)
    return figures_in(log) | {"wall": time.perf_counter() - started}


def on_ceiling(script, mode):
    return float(subprocess.check_output([sys.executable, script, mode], text=True).split()[0].replace(",", ""))
