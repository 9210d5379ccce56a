"""Picks the member for a service by the form of its rpc."""

from typing import Any

from broker_runtime.services.caller import Caller
from broker_runtime.services.puller import Puller
from broker_runtime.services.settings import settings_of
from broker_runtime.services.streamer import Streamer
from broker_runtime.worker.consumer_member import ConsumerMember
from broker_runtime.worker.member import Member
from broker_runtime.worker.role import Assignment
from broker_runtime.worker.source_member import SourceMember


def service_member(assignment: Assignment) -> Member[Any]:
    if not assignment.blueprint.inputs(assignment.node.name):
        return SourceMember(assignment, Puller)
    return ConsumerMember(assignment, Streamer if settings_of(assignment.node).request_stream else Caller)
