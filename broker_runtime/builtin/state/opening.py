"""What the connector calls for a `state` that starts with s3://."""

import logging
import os
import socket
from typing import NoReturn

from broker_runtime.api.plugin import Context
from broker_runtime.builtin.state.letters import BucketLetterBox
from broker_runtime.builtin.state.objects import Objects
from broker_runtime.builtin.state.parts import BucketParts
from broker_runtime.builtin.state.records import BucketRecords
from broker_runtime.data.blueprint import Blueprint
from broker_runtime.engine.connector.state import State
from broker_runtime.engine.connector.store import Store
from broker_runtime.engine.placement import Placement
from broker_runtime.system.logs import hide, secret_masks
from broker_runtime.system.process import leave
from broker_runtime.system.variables import fill


def open_state(blueprint: Blueprint, placement: Placement, context: Context) -> State:
    url, storage = fill([blueprint.state, blueprint.storage], os.environ)
    hide(secret_masks(blueprint.storage))
    objects = Objects(url, storage, context, placement.patience)
    parts = BucketParts(objects, "replay/keyed" if placement.replay else "keyed")
    letters = BucketLetterBox(objects, blueprint, placement.replay)

    def taken() -> None:
        parts.take_stock()
        letters.take_stock()

    def ousted() -> NoReturn:
        logging.error("Another connector has taken over the state in %s, so this one ends.", objects.url)
        leave(1)

    records = BucketRecords(objects, blueprint.name, f"{placement.launch}@{socket.gethostname()}", taken, ousted)
    return State(objects.url, Store(records), parts, letters)
