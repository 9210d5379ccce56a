"""Kubernetes does not order Jobs, so a pod asks the API server how those before it have ended."""

import json
import os
import ssl
import sys
import urllib.request
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self
from urllib.error import HTTPError

from broker_runtime.books.clock import StoppableClock
from broker_runtime.errors import RunError

ACCOUNT = "/composer/account"
REVISION = "composer/revision"
_ASK_EVERY = 1.0


@dataclass(frozen=True)
class Jobs:
    server: str
    account: Path  # a folder with token, ca.crt and namespace
    revision: str

    @classmethod
    def of_this_pod(cls, revision: str) -> Self:
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
        return cls(f"https://{f'[{host}]' if ':' in host else host}:{port}", Path(ACCOUNT), revision)

    def all_succeed(self, names: Iterable[str], clock: StoppableClock) -> bool:
        waiting = list(names)
        while True:
            ends = {name: self._end_of(name) for name in waiting}
            if failed := [name for name, end in ends.items() if end == "failed"]:
                print(f"skipped: {failed[0]} did not succeed", file=sys.stderr)
                return False
            if not (waiting := [name for name, end in ends.items() if end is None]):
                return True
            if not clock.sleep(_ASK_EVERY):
                return False

    def _end_of(self, name: str) -> str | None:
        namespace, token = ((self.account / file).read_text().strip() for file in ("namespace", "token"))
        url = f"{self.server}/apis/batch/v1/namespaces/{namespace}/jobs/{name}"
        trust = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.account / "ca.crt"))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), trust)
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
        try:
            with opener.open(request, timeout=10) as answer:
                job = json.load(answer)
        except OSError as error:
            if isinstance(error, HTTPError) and error.code in (401, 403):
                raise RunError(f"This pod may not read the Job {name}. Apply access.yaml.") from None
            print(f"Waiting for the Job {name}: {error}", file=sys.stderr)
            return None
        # One that is left from another export, or is being deleted, says nothing of this start.
        about = job["metadata"]
        current = about.get("annotations", {}).get(REVISION) == self.revision and "deletionTimestamp" not in about
        return end_of(job) if current else None


def end_of(job: dict[str, Any]) -> Literal["succeeded", "failed"] | None:
    holding = {it["type"] for it in job.get("status", {}).get("conditions") or () if it["status"] == "True"}
    return "failed" if "Failed" in holding else "succeeded" if "Complete" in holding else None
