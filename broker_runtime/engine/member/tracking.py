"""What a brick's place in its solution means for the tracking of its state."""

import os
from collections.abc import Collection

from broker_runtime.data.blueprint import Blueprint
from broker_runtime.engine.member.keying import keying_of
from broker_runtime.engine.member.role import Assignment
from broker_runtime.engine.step.brick_state import Tracking
from broker_runtime.system.secrets import secrets_in
from broker_runtime.system.variables import fill

_UNSTAGED_SINKS = ("reply", "stdout", "webhook", "kafka")


def tracking_of(assignment: Assignment, guarded: Collection[str] | None) -> Tracking:
    blueprint, node = assignment.blueprint, assignment.node
    inputs = blueprint.inputs(node.name)
    # Where nothing tells a new start from a recovery, each process counts as a new start.
    launch = assignment.placement.launch or os.urandom(8).hex()
    return Tracking(
        folder=assignment.app,
        guarded=guarded,
        shared_blindly_by=shared_blindly_by(assignment),
        is_inlet=not inputs,
        remakes_unknown=_only_serves(blueprint),
        options=fill(node.settings, os.environ),
        secrets=list(secrets_in([node.settings, node.env], os.environ)),
        launch=launch if blueprint.endless else "",
        keying=keying_of(assignment),
    )


def shared_blindly_by(assignment: Assignment) -> int:
    inputs = assignment.blueprint.inputs(assignment.node.name)
    return assignment.node.replicas if any(connection.grouping is None for connection in inputs) else 1


def _only_serves(blueprint: Blueprint) -> bool:
    has_endpoint = any(node.kind == "broker" and node.uses == "endpoint" for node in blueprint.nodes)
    return has_endpoint and all(node.uses in _UNSTAGED_SINKS for node in blueprint.nodes if node.kind == "sink")
