"""From a file to a checked plan, or to every mistake in it."""

from pathlib import Path

from broker_runtime.data.blueprint import Blueprint
from composer.check.bricks import check_bricks
from composer.check.draft import Draft, draft_of
from composer.check.forms import choose_forms
from composer.check.incremental import check_incremental
from composer.check.lending import lend_files
from composer.check.packets import check_packets
from composer.check.plan import Plan
from composer.check.plugins import check_plugin
from composer.check.ready_made import check_ready_made, with_ready_made
from composer.check.runnable import check_runnable
from composer.check.scaling import settle_scaling
from composer.check.serving import check_serving
from composer.check.state import check_state
from composer.check.streams import check_streams
from composer.check.wiring import check_names, wire
from composer.errors import InvalidSolution
from composer.spec.frontends import load
from composer.spec.model import Link, Solution
from composer.spec.report import Report
from composer.spec.values import check_values

__all__ = ["examine", "load", "plan", "plan_of"]


def plan(path: Path) -> Plan:
    return plan_of(load(path))


def plan_of(solution: Solution) -> Plan:
    """Raises InvalidSolution with all mistakes, those that the front end found among them."""
    drafts, links, report = examine(solution)
    if report.mistakes:
        raise InvalidSolution(report.mistakes)

    blueprint = Blueprint(
        name=solution.name,
        nodes=[draft.node for draft in drafts.values()],
        connections=[link.connection for link in links],
        metrics_port=solution.metrics_port,
        state=solution.state,
        storage=solution.storage,
    )
    parts = {name: draft.part for name, draft in drafts.items()}
    return Plan(
        solution.file,
        blueprint,
        parts,
        tuple(report.notices),
        solution.unbuildable,
        solution.has_profiles,
        kubernetes=solution.kubernetes,
        pods={name: draft.component.keys.kubernetes for name, draft in drafts.items()},
    )


def examine(solution: Solution) -> tuple[dict[str, Draft], list[Link], Report]:
    """All that can be known of the components, whatever mistakes there are."""
    solution = with_ready_made(solution)
    report = Report(list(solution.mistakes), list(solution.notices), solution.awaited, solution.local, solution.file)
    drafts = {name: draft_of(component, solution.defaults) for name, component in solution.components.items()}
    for draft in drafts.values():
        draft.is_grouped = any(draft.name in group.components for group in solution.groups)

    check_names(solution, report)
    links = wire(solution, drafts, report)
    check_values(solution.defaults.env, solution.at / "env", report)
    for draft in drafts.values():
        check_values(draft.component.keys.env, draft.at / "env", report)
        if draft.node.kind in ("broker", "sink"):
            check_plugin(draft, solution.root, report)
    if any(draft.node.kind == "service" for draft in drafts.values()):
        from composer.check.services import check_services

        check_services(drafts, solution.root, report)
    bricks = [draft for draft in drafts.values() if draft.node.kind == "brick"]
    check_bricks([draft for draft in bricks if not draft.component.ready_made], solution.root, report)
    ready_made = check_ready_made(drafts, report)
    choose_forms(drafts)
    check_packets(drafts, solution.root, report)
    check_runnable(solution, drafts, report)
    if solution.groups:
        from composer.check.groups import check_groups

        check_groups(solution, drafts, report)
    for brick in ready_made:
        brick.settle()
    check_serving(solution, drafts, links, report)
    check_streams(drafts, report)
    check_incremental(drafts, report)
    check_state(solution, drafts, report)
    lend_files(drafts)
    settle_scaling(solution, drafts, links, report)
    return drafts, links, report
