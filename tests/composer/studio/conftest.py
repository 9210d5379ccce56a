import json
import shutil
import urllib.error
import urllib.request
from contextlib import suppress

import pytest
from playwright.sync_api import Error, expect, sync_playwright

PATIENCE = 15_000
# Chromium would otherwise look for updates, time and safe-browsing lists.
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Server:
    def __init__(self, process):
        self.process = process
        line = process.stdout.readline()
        assert line.startswith("The studio is at http://127.0.0.1:"), line + process.stderr.read()
        self.url = line.split()[-1]
        self.origin = self.url.rsplit("/", 2)[0]

    def request(self, url, body=None, **headers):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(urllib.request.Request(url, body, headers)) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()

    def call(self, call, expect=200, **given):
        status, text = self.request(self.url + call, json.dumps(given).encode())
        assert status == expect, text
        return json.loads(text) if status == 200 else text


@pytest.fixture
def serve(project):
    started = []

    def start(file="solution.json", **env):
        started.append(project.start("studio", file, "--no-browser", env=env))
        return Server(started[-1])

    yield start
    for process in started:
        process.terminate()
        assert "Traceback" not in process.communicate(timeout=60)[1]


@pytest.fixture(scope="module")
def browser(require):
    program = require(shutil.which("chromium"), "Chromium")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*OFFLINE, "--disable-gpu"])


class Studio:
    """The page, as a user handles it."""

    def __init__(self, page):
        self.page = page
        self.properties = page.get_by_role("complementary", name="Properties")
        self.dialog = page.get_by_role("dialog")
        self.status = page.locator(".status")

    def load(self, url=None):
        url = url or self.page.url
        # Chromium drops what it is loading when a test beside this one makes a Docker network.
        dropped = []
        self.page.on("requestfailed", lambda request: dropped.append(request.failure))
        for _ in range(10):
            dropped.clear()
            with suppress(Error):
                self.page.goto(url)
                if "net::ERR_NETWORK_CHANGED" not in dropped:
                    break
        self.page.locator("#studio > *").first.wait_for()
        assert self.page.locator(".canvas").count(), self.page.locator("#studio").inner_text()
        return self

    def node(self, name):
        return self.page.locator(f'.node[data-name="{name}"]')

    def port(self, end, side):
        name, _, port = end.partition(".")
        return self.node(name).locator(f'.port.{side}[data-port="{port or "A"}"]')

    def label(self, wire):
        return self.page.locator(f'.label[data-wire="{wire}"]')

    def press(self, label):
        self.page.get_by_role("button", name=label, exact=True).first.click()

    def drop(self, label, x, y):
        item = self.page.get_by_role("button", name=f"Add {label}", exact=True)
        item.drag_to(self.page.locator(".canvas"), target_position={"x": x, "y": y})
        return self

    def connect(self, sender, receiver):
        self.port(sender, "outputs").drag_to(self.port(receiver, "inputs"))
        self.page.locator(".wire.selected").wait_for(state="attached")

    def fill(self, label, text):
        self.properties.get_by_role("textbox", name=label, exact=True).or_(
            self.properties.get_by_role("combobox", name=label, exact=True)
        ).fill(text)
        self.page.keyboard.press("Enter")

    def done(self):
        self.press("Done")
        self.dialog.wait_for(state="detached")

    def save(self):
        with self.page.expect_response("**/save*"):
            self.press("Save")


@pytest.fixture
def visit(browser, serve):
    context = browser.new_context(viewport={"width": 1366, "height": 768})
    context.set_default_timeout(PATIENCE)
    page, faults = context.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))

    def open_page(*arguments, **env):
        return Studio(page).load(serve(*arguments, **env).url)

    yield open_page
    context.close()
    assert not faults
