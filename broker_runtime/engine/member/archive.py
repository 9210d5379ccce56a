"""A member's way to the files of keyed state, which the connector keeps."""

import threading
from collections.abc import Iterator
from queue import SimpleQueue

import grpc
import msgspec

from broker_runtime.engine.keyed.manifest import Part
from broker_runtime.engine.member.role import Assignment
from broker_runtime.engine.state.secrets import Secrets
from broker_runtime.engine.wire.channels import FETCH, converse, open_channel
from broker_runtime.engine.wire.control import Block, Reporter
from broker_runtime.errors import RunError


class ConnectorArchive:
    def __init__(self, assignment: Assignment, reporter: Reporter, secrets: Secrets) -> None:
        self._assignment, self._reporter, self._secrets = assignment, reporter, secrets

    def append(self, name: str, block: bytes) -> None:
        for gap in self._secrets.cut_out(block)[1]:
            if not gap.is_word:  # which the data may hold by chance
                raise RunError(f"Its KeyedState holds the value of ${{{gap.variable}}}. Keep secrets out of it.")
        self._reporter.report(Block(name), [block])
        self._reporter.catch_up()

    def read(self, part: Part, start: int) -> Iterator[bytes]:
        placement, requests = self._assignment.placement, SimpleQueue[bytes | None]()
        requests.put(msgspec.msgpack.encode((self._assignment.member, part, start)))
        requests.put(None)
        with open_channel(placement, placement.connector) as channel:
            try:
                yield from converse(channel, FETCH, requests)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.DATA_LOSS:
                    threading.Event().wait(placement.patience)  # a lost connector starts this process over
                raise RunError(str(error.details())) from None
