"""How quickly the studio opens a large solution, how smoothly it drags, and how soon an edit shows.

python benchmarks/studio.py [COMPONENTS]
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import CDPSession, Page, sync_playwright

CHAIN = 10
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
# Moves the pointer once a frame, and gives the time between frames.
DRAG = """async (node) => {
  const { x, y } = node.getBoundingClientRect();
  const send = (type, step) =>
    node.dispatchEvent(new PointerEvent(type, { bubbles: true, clientX: x + 9 + 2 * step, clientY: y + 9 + step }));
  const times = [];
  send("pointerdown", 0);
  for (let step = 1; step <= 180; step++) {
    send("pointermove", step);
    times.push(await new Promise(requestAnimationFrame));
  }
  send("pointerup", 180);
  return times.slice(1).map((time, index) => time - times[index]);
}"""


def write_solution(folder: Path, size: int) -> None:
    (folder / "rows.csv").write_text("n\n1\n")
    components, chains = {}, []
    for row in range(size // CHAIN):
        (folder / f"step{row}.py").write_text("def process(row):\n    return row\n")
        chain = {f"in{row}": {"broker": "csv", "path": "rows.csv"}}
        chain |= {f"step{row}-{number}": {"brick": f"step{row}.py"} for number in range(CHAIN - 2)}
        chain |= {f"out{row}": {"sink": "jsonl", "path": f"out/{row}.jsonl"}}
        components |= chain
        chains.append(" -> ".join(chain))
    (folder / "solution.json").write_text(json.dumps({"components": components, "connections": chains}, indent=2))


def busy_seconds(profiler: CDPSession) -> float:
    return next(it["value"] for it in profiler.send("Performance.getMetrics")["metrics"] if it["name"] == "ThreadTime")


def measure(page: Page, folder: Path) -> None:
    profiler = page.context.new_cdp_session(page)
    profiler.send("Performance.enable")
    page.on("requestfailed", lambda request: print(request.failure))
    command = [sys.executable, "-m", "composer", "studio", "--no-browser"]
    began = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as studio:
        try:
            url = studio.stdout.readline().split()[-1]
            print(f"listening after {time.perf_counter() - began:.2f} s")
            page.goto(url)
            page.wait_for_function("() => document.querySelector('.node') !== null")
            print(f"drawn after {time.perf_counter() - began:.2f} s")
            page.get_by_text("Valid", exact=True).wait_for()
            print(f"checked after {time.perf_counter() - began:.2f} s")

            busy = busy_seconds(profiler)
            frames = page.locator('[data-name="step0-0"]').evaluate(DRAG)
            print(f"dragging: {(busy_seconds(profiler) - busy) * 1000 / len(frames):.1f} ms of the page's CPU a frame")
            slow = statistics.quantiles(frames, n=20)[-1]
            print(f"dragging: {statistics.median(frames):.1f} ms a frame, 95th percentile {slow:.1f} ms")

            began = time.perf_counter()
            page.keyboard.press("Delete")
            page.wait_for_function("""() => document.querySelector('[data-name="step0-0"]') === null""")
            print(f"an edit shows after {time.perf_counter() - began:.2f} s")
        finally:
            studio.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        write_solution(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 100)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        measure(browser.new_page(viewport={"width": 1366, "height": 768}, bypass_csp=True), Path(scratch))
