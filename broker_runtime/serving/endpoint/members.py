"""Gives the components of a solution with an endpoint their part in serving it."""

from functools import partial
from typing import Any, NamedTuple

import grpc

from broker_runtime.engine.member.consumer_member import ConsumerMember
from broker_runtime.engine.member.hosted_brick import takes_batches
from broker_runtime.engine.member.member import Member
from broker_runtime.engine.member.role import Assignment, Consumer, Outlets
from broker_runtime.engine.member.source_member import SourceMember
from broker_runtime.serving.endpoint.paths import is_endpoint, is_reply, traced
from broker_runtime.serving.endpoint.processors import Replier, TracedBatchProcessor, TracedProcessor
from broker_runtime.serving.endpoint.returns import returns_handler


class Serving(NamedTuple):
    member: Member[Any]
    handlers: list[grpc.GenericRpcHandler] = []
    streams: int = 0  # that other members keep open to those handlers


def serving_member(assignment: Assignment, descriptors: bytes) -> Serving | None:
    """None for a component that runs as it would in any other solution."""
    node, on_the_way = assignment.node, traced(assignment.blueprint)
    if is_endpoint(node):
        return _endpoint(assignment, descriptors, on_the_way)
    return Serving(ConsumerMember(assignment, _consumer)) if node.name in on_the_way else None


def _endpoint(assignment: Assignment, descriptors: bytes, on_the_way: set[str]) -> Serving:
    # Only an endpoint's environment has the HTTP library.
    from broker_runtime.serving.endpoint.source import AcknowledgingEndpoint, ReplyingEndpoint

    if assignment.node.name not in on_the_way:
        return Serving(SourceMember(assignment, partial(AcknowledgingEndpoint, descriptors)))
    member = SourceMember(assignment, partial(ReplyingEndpoint, descriptors))

    def receive(generation: str, shares: list[Any]) -> None:
        if member.ready and isinstance(member.role, ReplyingEndpoint):
            member.role.receive(generation, shares)

    streams = sum(assignment.blueprint.node(name).replicas for name in on_the_way)
    return Serving(member, [returns_handler(receive)], streams)


def _consumer(assignment: Assignment, outlets: Outlets) -> Consumer:
    if is_reply(assignment.node):
        return Replier(assignment, outlets)
    if assignment.node.kind == "service":
        from broker_runtime.serving.endpoint.service_calls import TracedCaller

        return TracedCaller(assignment, outlets)
    if assignment.entry and assignment.entry.module == "broker_runtime.builtin.bricks.collator":
        from broker_runtime.serving.endpoint.collating import TracedCollator

        return TracedCollator(assignment, outlets)
    return (TracedBatchProcessor if takes_batches(assignment) else TracedProcessor)(assignment, outlets)
