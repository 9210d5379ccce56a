"""The gate of a pod, against a stand-in for the API server."""

import json
import shutil
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from broker_runtime.books.clock import StoppableClock
from broker_runtime.books.kubernetes_jobs import REVISION, Jobs
from composer.deploy.keys import ensure_keys


class NoWaiting(StoppableClock):
    def sleep(self, seconds):
        return True


def job(condition, revision="now", **metadata):
    conditions = [{"type": condition, "status": "True"}] if condition else []
    return {"metadata": {"annotations": {REVISION: revision}, **metadata}, "status": {"conditions": conditions}}


@pytest.mark.parametrize(("end", "passes"), [("Complete", True), ("Failed", False)])
def test_only_this_exports_own_job_opens_the_gate(tmp_path, end, passes):
    answers = [None, job("Complete", "earlier"), job("Complete", deletionTimestamp="now"), job(None), job(end)]
    asked = set()

    class Api(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.add((self.path, self.headers["Authorization"]))
            self.send_response(200 if (answer := answers.pop(0)) else 404)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    keys = ensure_keys(tmp_path).member
    shutil.copy(keys / "ca.pem", tmp_path / "ca.crt")
    (tmp_path / "namespace").write_text("data")
    (tmp_path / "token").write_text("own")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(keys / "cert.pem", keys / "key.pem")
    with HTTPServer(("127.0.0.1", 0), Api) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        jobs = Jobs(f"https://localhost:{server.server_port}", tmp_path, "now")
        assert jobs.all_succeed(["first"], NoWaiting()) is passes
        server.shutdown()

    assert (answers, asked) == ([], {("/apis/batch/v1/namespaces/data/jobs/first", "Bearer own")})
