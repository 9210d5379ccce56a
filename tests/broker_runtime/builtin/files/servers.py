"""Remote stores on loopback: SeaweedFS for S3, and a stand-in for WebHDFS."""

import json
import select
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support import free_ports

KEY, SECRET = "tester", "a-test-secret"


@contextmanager
def seaweedfs(program, folder):
    """Yields the `storage` setting of a server that has the bucket "data"."""
    import s3fs

    identity = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [program, "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-s3.config=s3.json", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64", "-volume.max=20"]
    command += ["-master.peers=none", "-volume.minFreeSpace=0", *(f"-{name}={port}" for name, port in ports.items())]
    storage = {"key": KEY, "secret": SECRET, "endpoint_url": f"http://127.0.0.1:{ports['s3.port']}"}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while not _listens(ports["s3.port"]):
                assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.1)
            s3fs.S3FileSystem(**storage).mkdir("data")
            yield storage
        finally:
            server.kill()


@contextmanager
def relay(port, to, cuts_uploads=False):
    """Its connections end with it. An upload that it cuts ends after its head, as when the sender is killed."""
    callers = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            callers.append(self.request)
            with suppress(OSError), socket.create_connection(("127.0.0.1", to)) as server:
                other = {self.request: server, server: self.request}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    if cuts_uploads and data.startswith(b"HTTP/1.1 100"):
                        server.shutdown(socket.SHUT_WR)
                        server.recv(1 << 16)
                        return
                    other[ready].sendall(data)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, block_on_close, allow_reuse_address = True, False, True

    with Server(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
            for caller in callers:
                with suppress(OSError):
                    caller.shutdown(socket.SHUT_RDWR)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def webhdfs(root, datanode=None):
    """Serves a folder by the WebHDFS REST API, with the name node's redirect to a data node. Yields its URL."""

    def status(path, suffix):
        kind, stat = "DIRECTORY" if path.is_dir() else "FILE", path.stat()
        return {
            "pathSuffix": suffix,
            "type": kind,
            "length": stat.st_size,
            "modificationTime": int(stat.st_mtime * 1e3),
        }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            path, query = root / unquote(url.path).removeprefix("/webhdfs/v1").lstrip("/"), dict(parse_qsl(url.query))
            if query.get("user.name") != KEY:
                self.answer(
                    403, {"RemoteException": {"exception": "AccessControlException", "message": "Permission denied"}}
                )
            elif not path.exists():
                self.answer(404, {"RemoteException": {"exception": "FileNotFoundException", "message": "Not found"}})
            elif query["op"] == "GETFILESTATUS":
                self.answer(200, {"FileStatus": status(path, "")})
            elif query["op"] == "LISTSTATUS":
                listed = [status(each, each.name) for each in path.iterdir()] if path.is_dir() else [status(path, "")]
                self.answer(200, {"FileStatuses": {"FileStatus": listed}})
            elif "datanode" not in query:
                self.answer(307, b"", Location=f"http://{datanode or self.headers['Host']}{self.path}&datanode=true")
            else:
                with path.open("rb") as file:
                    file.seek(int(query["offset"]))
                    self.answer(200, file.read(int(query["length"])))

        def answer(self, code, body, **headers):
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(code)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"webhdfs://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
