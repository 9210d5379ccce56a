"""What every generated wrapper calls."""

import logging
import os
import signal
import sys
from pathlib import Path
from typing import Any, NoReturn

from broker_runtime.data.blueprint import read_blueprint
from broker_runtime.engine.member.batch_processor import BatchProcessor
from broker_runtime.engine.member.consumer_member import ConsumerMember
from broker_runtime.engine.member.hosted_brick import takes_batches
from broker_runtime.engine.member.hosted_broker import HostedBroker
from broker_runtime.engine.member.hosted_sink import HostedSink
from broker_runtime.engine.member.inlet import Inlet
from broker_runtime.engine.member.member import Member
from broker_runtime.engine.member.plain_calls import PlainBackend
from broker_runtime.engine.member.processor import Processor
from broker_runtime.engine.member.role import Assignment, Consumer, Outlets
from broker_runtime.engine.member.source_member import SourceMember
from broker_runtime.engine.placement import Placement
from broker_runtime.engine.rpc.service import handler
from broker_runtime.engine.step.loading import Entry
from broker_runtime.engine.wire.channels import start_server
from broker_runtime.engine.wire.frames import links_of
from broker_runtime.engine.wire.sending import link_handler
from broker_runtime.errors import RunError
from broker_runtime.system.logs import hide_variables, show_as_own, start_logging
from broker_runtime.system.process import leave
from broker_runtime.system.signals import heed
from broker_runtime.system.variables import fill

CALLERS = 16


def serve(component: str, folder: Path, entry: Entry | None, descriptors: bytes) -> NoReturn:
    # Python would take a brick that was edited twice within a second for unchanged.
    sys.dont_write_bytecode = True
    placement = Placement.from_environment()
    try:
        blueprint = read_blueprint(Path(placement.blueprint))
        assignment = Assignment(blueprint, blueprint.node(component), placement, folder / "app", entry)
        _prepare_logs(assignment)
        if placement.connector:
            _take_part(assignment, descriptors)
        if placement.graphene:
            from broker_runtime.serving.models.graphene import serve_graphene

            serve_graphene(assignment)
        _serve_alone(assignment, descriptors)
    except RunError as error:
        logging.error("%s", error)
        leave(1)


def _take_part(assignment: Assignment, descriptors: bytes) -> NoReturn:
    serving = None
    if any(node.uses == "endpoint" for node in assignment.blueprint.nodes):
        from broker_runtime.serving.endpoint.members import serving_member

        serving = serving_member(assignment, descriptors)
    member, own_handlers, streams = serving or (_member(assignment), [], 0)
    backend = PlainBackend(assignment, lambda: member.ready, _prepare_logs)
    handlers = [link_handler(member.outbox, member.fail), *own_handlers, handler(descriptors, backend)]
    links = sum(1 for _ in links_of(assignment.blueprint, assignment.node.name))
    # The streams of a generation that is over may linger beside those of the next.
    _server = start_server(assignment.placement, handlers, threads=3 * (links + streams) + CALLERS)
    member.live()


def _serve_alone(assignment: Assignment, descriptors: bytes) -> NoReturn:
    os.environ.update(fill(assignment.node.env, os.environ))
    backend = PlainBackend(assignment, lambda: True, _prepare_logs)
    _server = start_server(assignment.placement, [handler(descriptors, backend)], threads=CALLERS)
    logging.info("Serving the plain RPC on %s", assignment.placement.listen)
    heed(lambda *_: leave(0), signal.SIGTERM)
    while True:
        signal.pause()


def _member(assignment: Assignment) -> Member[Any]:
    node = assignment.node
    if node.kind == "service":
        from broker_runtime.serving.models.members import service_member

        return service_member(assignment)
    if assignment.blueprint.inputs(node.name):
        return ConsumerMember(assignment, HostedSink if node.kind == "sink" else _processor)
    return SourceMember(assignment, HostedBroker if node.kind == "broker" else Inlet)


def _processor(assignment: Assignment, outlets: Outlets) -> Consumer:
    if assignment.node.dialect == "erdos":
        from broker_runtime.foreign.erdos.role import OperatorRole

        return OperatorRole(assignment, outlets)
    return (BatchProcessor if takes_batches(assignment) else Processor)(assignment, outlets)


def _prepare_logs(assignment: Assignment) -> None:
    node = assignment.node
    start_logging(assignment.member, assignment.placement.log_format)
    hide_variables({name for name, _ in node.variables})
    show_as_own(assignment.app)
