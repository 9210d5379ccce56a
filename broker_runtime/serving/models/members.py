"""Picks the member for a service by the form of its rpc."""

from typing import Any

from broker_runtime.engine.member.consumer_member import ConsumerMember
from broker_runtime.engine.member.member import Member
from broker_runtime.engine.member.role import Assignment
from broker_runtime.engine.member.source_member import SourceMember
from broker_runtime.serving.models.caller import Caller
from broker_runtime.serving.models.puller import Puller
from broker_runtime.serving.models.settings import settings_of
from broker_runtime.serving.models.streamer import Streamer


def service_member(assignment: Assignment) -> Member[Any]:
    if not assignment.blueprint.inputs(assignment.node.name):
        return SourceMember(assignment, Puller)
    return ConsumerMember(assignment, Streamer if settings_of(assignment.node).request_stream else Caller)
