"""The run and its checkpoint as one object, which is only ever written on the condition that nobody else has.

A connector takes over by writing that object. The next write of any older one then fails, and it exits. The status is
also a lease, which keeps a second start from ousting a run that is well. Safety never depends on it.
"""

import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from broker_runtime.builtin.state.objects import Objects, Unmet
from broker_runtime.engine.connector.store import STATUS
from broker_runtime.errors import RunError

RECORDS = "records"
FORMAT_VERSION = 1
RENEW_EVERY = 3.0
LEASE = 10.0


class Records(msgspec.Struct):
    solution: str = ""
    holder: str = ""  # the launch and the host, which a connector that is started again shares with the last
    owner: str = ""  # one process
    serial: int = 0  # so that no two versions have one ETag
    files: dict[str, bytes] = {}
    format_version: int = FORMAT_VERSION


class _Standing(msgspec.Struct):
    phase: str = "closed"


class BucketRecords:
    def __init__(
        self, objects: Objects, solution: str, holder: str, taken: Callable[[], None], ousted: Callable[[], NoReturn]
    ) -> None:
        self._objects, self._taken, self._ousted = objects, taken, ousted
        self._own = Records(solution, holder, secrets.token_hex(8))
        self._etag = ""  # once it has taken over
        self._status = b""
        self._showing = threading.Lock()

    def shown(self, name: str) -> str:
        return self._objects.shown(RECORDS)

    def lock(self, wait: bool) -> bool:
        self._refuse_unconditional_store()
        while not self._etag:
            head, stored = self._objects.head(RECORDS), self._stored()
            if stored.solution not in ("", self._own.solution):
                raise RunError(
                    f"{self._objects.url} holds the state of another solution, {stored.solution}. "
                    'Give each its own "state"; or, if this is that one, its old "name".'
                )
            if stored.holder not in ("", self._own.holder) and (lease := self._lease(must_run=wait)):
                while (now := self._lease(must_run=wait)) and (wait or now == lease):
                    time.sleep(0.5)
                if now:
                    return False
                head, stored = self._objects.head(RECORDS), self._stored()
            with suppress(Unmet):
                self._put(stored.files, head.etag if head else "")
        self._taken()
        return True

    def read(self, name: str) -> bytes | None:
        return (self._own if self._etag else self._stored()).files.get(name)

    def write(self, name: str, data: bytes) -> None:
        assert self._etag
        try:
            self._put(self._own.files | {name: data}, self._etag)
        except Unmet:
            self._ousted()

    def read_note(self, name: str) -> bytes | None:
        return self._objects.get(name)

    def write_note(self, name: str, data: bytes) -> None:
        if name != STATUS:
            self._objects.put(name, data)
            return
        is_first, self._status = not self._status, data
        if is_first:
            threading.Thread(target=self._keep_renewing, daemon=True).start()

    def flush(self) -> None:
        with self._showing:
            head = self._objects.head(RECORDS)
            if head is None or head.metadata.get("owner", self._own.owner) != self._own.owner:
                self._ousted()
            if self._status:
                self._objects.put(STATUS, self._status)

    def _put(self, files: dict[str, bytes], etag: str) -> None:
        records = replace(self._own, serial=self._own.serial + 1, files=files)
        data = msgspec.msgpack.encode(records)
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
        try:
            self._etag = self._objects.put(RECORDS, data, Metadata={"owner": records.owner}, **condition)
        except Unmet:
            head = self._objects.head(RECORDS)
            if head is None or self._objects.get(RECORDS) != data:
                raise
            self._etag = head.etag  # an earlier try went through, and only its answer was lost
        self._own = records

    def _stored(self) -> Records:
        if (data := self._objects.get(RECORDS)) is None:
            return Records()
        try:
            stored = msgspec.msgpack.decode(data, type=Records)
        except msgspec.DecodeError:
            raise RunError(f"{self.shown(RECORDS)} is damaged. Restore it, or delete it to begin anew.") from None
        if stored.format_version > FORMAT_VERSION:
            raise RunError(f"{self.shown(RECORDS)} was written by a newer Composer. Upgrade Composer.")
        return stored

    def _lease(self, must_run: bool) -> float | None:
        """When it was last renewed, if it holds. On a cluster, a connector that has lost a member has none."""
        head = self._objects.head(STATUS)
        if head is None or head.age > LEASE:
            return None
        with suppress(msgspec.DecodeError):
            phase = msgspec.json.decode(self._objects.get(STATUS) or b"{}", type=_Standing).phase
            return head.modified if phase == "running" or (phase != "closed" and not must_run) else None
        return None

    def _keep_renewing(self) -> None:
        while True:
            with suppress(RunError):  # whatever has to be stored reports it
                self.flush()
            time.sleep(RENEW_EVERY)

    def _refuse_unconditional_store(self) -> None:
        probe = f".probe-{self._own.owner}"

        def is_written(**condition: str) -> bool:
            data = secrets.token_bytes(8)
            with suppress(Unmet):
                self._objects.put(probe, data, **condition)
            return self._objects.get(probe) == data

        first = self._objects.put(probe, b"first")
        heeds = not is_written(IfNoneMatch="*") and is_written(IfMatch=first) and not is_written(IfMatch=first)
        self._objects.delete([probe])
        if not heeds:
            raise RunError(
                f"The store of {self._objects.url} does not honour conditional writes (If-Match and If-None-Match), "
                'so two connectors could overwrite each other\'s checkpoints. Upgrade it, or keep "state" in a folder.'
            )
