"""A project on the test cluster, an object store beside that, and a run whose output can be checked."""

import json
import sys
import time

from tests.composer.build.images.support import HOST_BASE, NO_ENGINE, run
from tests.containers.cluster import CONTROL
from tests.support import wait_until

KEYS = 50
STORAGE = {"endpoint_url": f"http://{CONTROL}:8333", "key": "tester", "secret": "a-test-secret"}
NUMBERS = f"""
    sent = 0

    def process():
        global sent
        for _ in range(20):
            yield {{"n": sent, "key": sent % {KEYS}}}
            sent += 1
"""
COUNT = """
    from broker_runtime import BrickBase, KeyedState

    class Brick(BrickBase):
        def setup(self):
            self.seen = KeyedState(default=int)

        def process(self, packet):
            self.seen[packet["key"]] += 1
            return {"n": packet["n"], "seen": self.seen[packet["key"]], "version": %d}
"""
# It answers each line with the rows of the objects that are new.
_READER = f"""
import json, sys, s3fs
files, read = s3fs.S3FileSystem(**{STORAGE!r}, use_listings_cache=False), set()
for folder in sys.stdin:
    files.mkdirs("data", exist_ok=True)
    names = sorted(it for it in set(files.find(folder.strip())) - read if it.endswith(".jsonl") and "/." not in it)
    read.update(names)
    texts = files.cat(names).values() if names else ()
    print(json.dumps([json.loads(line) for text in texts for line in text.splitlines()]), flush=True)
"""


class Deployed:
    """In a namespace of its own."""

    def __init__(self, project, cluster, namespace):
        self.project, self.cluster, self.namespace = project, cluster, namespace
        self.settings = {"namespace": namespace, "registry": f"{cluster.registry}/team"}
        self.file, self.env = "solution.json", cluster.env | NO_ENGINE

    def compose(self, command, *arguments, **options):
        started = time.monotonic()
        done = self.project.compose(command, self.file, *arguments, "--on", "kubernetes", env=self.env, **options)
        print(f"$ compose {command} {arguments}: {time.monotonic() - started:.1f} s", done.stderr, sep="\n")
        return done

    def up(self, *arguments, **options):
        return self.compose("up", *HOST_BASE, *arguments, **options)

    def status(self):
        return json.loads(self.compose("status", "--json").stdout)

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl(f"--namespace={self.namespace}", *arguments, **options)

    def get(self, *arguments):
        return self.cluster.get(f"--namespace={self.namespace}", *arguments)

    def pods(self, component=""):
        """The node of each that is not on its way out, by name."""
        found = self.get("pods", "-l", f"app.kubernetes.io/component{component and '='}{component}")
        staying = (it for it in found if "deletionTimestamp" not in it["metadata"])
        return {it["metadata"]["name"]: it["spec"].get("nodeName") for it in staying}

    def volume(self, claim):
        return self.cluster.folder / "volumes" / self.get("persistentvolumeclaim", claim)["spec"]["volumeName"]


class ObjectStore:
    """SeaweedFS, beside the control plane."""

    def __init__(self, cluster):
        self._host = cluster.control
        key = {"accessKey": STORAGE["key"], "secretKey": STORAGE["secret"]}
        self._host.write({"s3/s3.json": {"identities": [{"name": "it", "credentials": [key], "actions": ["Admin"]}]}})
        options = f"-dir=s3 -ip={CONTROL} -s3 -s3.config=s3/s3.json -s3.port.iceberg=0 -master.telemetry=false"
        options += " -master.peers=none -master.volumeSizeLimitMB=64 -volume.max=20 -volume.minFreeSpace=0"
        self._host.start("weed", "server", *options.split())
        self._reader = None

    def wait(self):
        wait_until(lambda: ":8333 " in run(*self._host.inside, "ss", "-ltn").stdout, "the object store")
        self.new_rows("data")

    def new_rows(self, folder):
        if not self._reader:
            self._reader = self._host.converse(sys.executable, "-c", _READER)
        print(folder, file=self._reader.stdin, flush=True)
        return json.loads(self._reader.stdout.readline())

    def cut_off(self, is_away):
        rule = "INPUT -i nodes -p tcp --dport 8333 -j DROP"
        run(*self._host.inside, "iptables", "-A" if is_away else "-D", *rule.split())


class KeyedRun:
    """Numbers go round KEYS keys, and a brick counts each key. So every row says what it must be."""

    def __init__(self, deployed, store, together=False):
        self._deployed, self._store, self.rows = deployed, store, []
        self._out = f"data/{deployed.namespace}/out"
        storage = STORAGE | {"secret": "${S3_SECRET}"}
        deployed.env["S3_SECRET"] = STORAGE["secret"]
        deployed.project.write("numbers_.py", NUMBERS)
        self.write_count(1)
        components = {
            "numbers": {"brick": "numbers_.py", "poll": "200ms"},
            "count": {"brick": "count.py", "replicas": 2},
            "keep": {"sink": "jsonl", "path": f"s3://{self._out}", "storage": storage, "file_age": "1s"},
        }
        connections = [{"from": "numbers", "to": "count", "grouping": {"fields": ["key"]}}, "count -> keep"]
        keys = {"state": f"s3://data/{deployed.namespace}/state", "storage": storage}
        keys |= {"together": [["count", "keep"]]} if together else {}
        deployed.project.solution(components, connections, name="keyed", kubernetes=deployed.settings, **keys)

    def write_count(self, version):
        self._deployed.project.write("count.py", COUNT % version)

    def read(self):
        self.rows += (new := self._store.new_rows(self._out))
        return new

    def moves(self, what, since=None, version=None):
        """Waits for more output, and returns the seconds that it took."""
        self.read()
        since = since or time.monotonic()
        wait_until(lambda: time.sleep(0.3) or any(version in (None, it["version"]) for it in self.read()), what, 200)
        print(f"Moving {time.monotonic() - since:.1f} s after {what}")
        return time.monotonic() - since

    def check(self):
        self.read()
        rows = sorted((it["n"], it["seen"]) for it in self.rows)
        assert rows == [(n, n // KEYS + 1) for n in range(len(rows))]
        print(f"{len(rows)} rows are exact")
