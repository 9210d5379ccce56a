"""What every generated wrapper calls. Only here does the engine meet its extensions, each imported when needed."""

import logging
import os
import pkgutil
import signal
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from broker_runtime.system import lean_grpc  # noqa: F401

# isort: split

import grpc

from broker_runtime.data.blueprint import MOST_REPLICAS, Blueprint, Node, read_blueprint
from broker_runtime.engine.member.consumer_member import ConsumerMember
from broker_runtime.engine.member.link_output import LinkOutput
from broker_runtime.engine.member.member import Member
from broker_runtime.engine.member.plain_calls import PlainBackend
from broker_runtime.engine.member.pod import listen_once, numbered
from broker_runtime.engine.member.process import MemberProcess
from broker_runtime.engine.member.role import Assignment
from broker_runtime.engine.member.source_member import SourceMember
from broker_runtime.engine.placement import UNNUMBERED, Placement
from broker_runtime.engine.rpc.service import handler
from broker_runtime.engine.step.loading import Entry
from broker_runtime.engine.wire.channels import start_server
from broker_runtime.engine.wire.control import Reporter
from broker_runtime.engine.wire.sending import link_handler
from broker_runtime.errors import RunError
from broker_runtime.foreign.loading import load_brick
from broker_runtime.serving.endpoint.paths import is_endpoint, on_request_paths
from broker_runtime.serving.models.settings import settings_of
from broker_runtime.system.debugging import pass_over_breakpoints
from broker_runtime.system.logs import hide_variables, show_as_own, start_logging
from broker_runtime.system.process import clear_up_after_last_life, leave
from broker_runtime.system.signals import heed, put_off
from broker_runtime.system.variables import fill

CALLERS = 16

ROLES = {
    "broker": "engine.member.hosted_broker:HostedBroker",
    "sink": "engine.member.hosted_sink:HostedSink",
    "inlet": "engine.member.hosted_inlet:Inlet",
    "brick": "engine.member.hosted_brick:Processor",
    "erdos operator": "foreign.erdos.role:OperatorRole",
    "replying endpoint": "serving.endpoint.source:ReplyingEndpoint",
    "acknowledging endpoint": "serving.endpoint.source:AcknowledgingEndpoint",
    "reply": "serving.endpoint.replier:Replier",
    "pulled model": "serving.models.puller:Puller",
    "called model": "serving.models.caller:Caller",
    "streamed model": "serving.models.streamer:Streamer",
}


def serve(component: str, folder: Path, entry: Entry | None, descriptors: bytes) -> NoReturn:
    # Python would take a brick that was edited twice within a second for unchanged.
    sys.dont_write_bytecode = True
    clear_up_after_last_life()
    placement, app = Placement.from_environment(), folder / "app"
    # A member passes a stop on once it can. On a cluster, or with no run, SIGTERM just ends the process.
    heed(put_off if placement.connector and not placement.evictable else signal.SIG_DFL, signal.SIGTERM)
    try:
        blueprint, load = read_blueprint(Path(placement.blueprint)), partial(load_brick, entry, app) if entry else None
        if placement.replica == UNNUMBERED:
            placement = numbered(placement, component)
        assignment = Assignment(blueprint, blueprint.node(component), placement, app, load, descriptors)
        assignments = _group_of(assignment, folder) if assignment.node.together else [assignment]
        for each in assignments:
            _prepare_logs(each)
        pass_over_breakpoints()
        if placement.connector:
            _take_part(assignments)
        [assignment] = (each for each in assignments if each.node.name == component)
        if placement.graphene:
            from broker_runtime.serving.models.graphene import serve_graphene

            serve_graphene(assignment)
        _serve_alone(assignment)
    except RunError as error:
        logging.error("%s", error)
        leave(1)


def role_of(blueprint: Blueprint, node: Node) -> str:
    """It follows from what the blueprint says of the node, so every stored blueprint names one."""
    is_source, serves = not blueprint.inputs(node.name), node.name in on_request_paths(blueprint)
    if is_endpoint(node):
        return "replying endpoint" if serves else "acknowledging endpoint"
    if node.is_reply and serves:
        return "reply"
    if node.kind == "service":
        return "pulled model" if is_source else "streamed model" if settings_of(node).request_stream else "called model"
    if node.kind == "brick" and is_source:
        return "inlet"
    return "erdos operator" if node.dialect == "erdos" else node.kind


def make_member(assignment: Assignment, reporter: Reporter) -> Member[Any]:
    blueprint, node = assignment.blueprint, assignment.node
    role = pkgutil.resolve_name(f"broker_runtime.{ROLES[role_of(blueprint, node)]}")
    if not blueprint.inputs(node.name):
        return SourceMember(assignment, reporter, role)
    if node.name not in on_request_paths(blueprint):
        return ConsumerMember(assignment, reporter, role, LinkOutput)
    from broker_runtime.serving.endpoint.request_output import RequestOutput

    return ConsumerMember(assignment, reporter, role, RequestOutput)


def _group_of(lead: Assignment, folder: Path) -> list[Assignment]:
    from broker_runtime.engine.member.housing import house, members_in

    members = members_in(folder, lead, load_brick)
    return house(members) if lead.placement.connector else [members[0][0]]


def _take_part(assignments: list[Assignment]) -> NoReturn:
    """As one member, or as all of a group."""
    processes, first = [MemberProcess(each, make_member) for each in assignments], assignments[0]
    member, outboxes = processes[0].member, first.group.outboxes if first.group else None
    links = link_handler(member.outbox, member.fail, first.placement.sockets, outboxes)
    pairs = list(zip(assignments, processes, strict=True))
    streams = [_endpoint_handler(process) for each, process in pairs if is_endpoint(each.node)]

    def healthy() -> bool:
        return all(process.healthy() for process in processes)

    plain = [
        handler(each.descriptors, PlainBackend(replace(each, group=None), healthy, _prepare_logs))
        for each in assignments
    ]
    # Threads are made as they are needed. The streams of a generation that is over may linger beside the next.
    threads = 3 * MOST_REPLICAS * len(first.blueprint.connections) + CALLERS
    _server = start_server(first.placement, [links, *streams, *plain], threads)
    if first.placement.ready_port:
        listen_once(lambda: all(process.takes_part() for process in processes), first.placement.ready_port)
    processes[0].live(*processes[1:])


def _endpoint_handler(process: MemberProcess) -> grpc.GenericRpcHandler:
    from broker_runtime.serving.endpoint.source import streams_handler

    return streams_handler(lambda: process.member.role if process.ready() else None)


def _serve_alone(assignment: Assignment) -> NoReturn:
    os.environ.update(fill(assignment.node.env, os.environ))
    backend = PlainBackend(assignment, lambda: True, _prepare_logs)
    _server = start_server(assignment.placement, [handler(assignment.descriptors, backend)], threads=CALLERS)
    logging.info("Serving the plain RPC on %s", assignment.placement.listen)
    heed(lambda *_: leave(0), signal.SIGTERM)
    while True:
        signal.pause()


def _prepare_logs(assignment: Assignment) -> None:
    start_logging(assignment.member, assignment.placement.log_format)
    hide_variables([assignment.node.settings, assignment.node.env])
    show_as_own(assignment.app)
