"""Feeds dead letters back in, where adding their results gives what a run without failures would have."""

import os
import sys
import time

from broker_runtime.data.graph import downstream
from broker_runtime.engine.connector.records import Status
from broker_runtime.engine.connector.show import LastRun
from broker_runtime.engine.placement import Placement
from broker_runtime.engine.plugins import load_plugin
from composer.check.plan import Plan
from composer.deploy.dead_letters import settle_claims
from composer.deploy.site import Cluster
from composer.errors import ComposerError, UsageError
from composer.workflows.run import run
from composer.workflows.settings import RunSettings
from composer.workflows.sites import Where, cluster_of, decoded, site_of
from composer.workflows.status import conclude

START_PATIENCE = 600.0
_READ_AGAIN = (
    "The next run takes only what is new, and so not these. Add them to the source anew; or mend them there, "
    "remove the output that was appended, and read everything again with `compose run --fresh`."
)


def replay(plan: Plan, where: Where) -> int:
    settle_claims(plan.root)
    try:
        last = decoded(site_of(plan.file, where).ask("last-run"), LastRun)
    except ComposerError as error:
        raise UsageError(str(error)) from None
    if not last.letters:
        print("There are no dead letters.", file=sys.stderr)
        return 0
    if not any(last.letters.values()):
        raise UsageError(
            f"The dead letters of {', '.join(last.letters)} never were a component's "
            "input, so they cannot be fed in again. Mend the data or the brick, and run the solution again."
        )
    if obstacles := _obstacles(plan, last):
        mend = _READ_AGAIN if plan.blueprint.incremental and last.ended_cleanly else "Run the solution again."
        raise UsageError(f"A replay could not add the right results: {'; '.join(obstacles)}. {mend}")
    if where.is_cluster:
        return conclude(plan, _replay_on(cluster_of(plan.file, where)), on=where.target)
    if where.target == "compose":
        from composer.workflows.build import BuildSettings
        from composer.workflows.up import up

        settings = BuildSettings(base_image=os.environ.get("COMPOSER_BASE_IMAGE", ""))
        return up(plan.file, settings, RunSettings(replay=True))
    return run(plan, RunSettings(replay=True))


def _replay_on(cluster: Cluster) -> Status:
    """With the images that are deployed there. It leaves the solution stopped, as it was."""
    launch, deadline = os.urandom(8).hex(), time.monotonic() + START_PATIENCE
    cluster.halt()
    try:
        cluster.start(Placement(launch=launch, replay=True).environment())
        while time.monotonic() < deadline:
            time.sleep(1)
            if (answer := cluster.ask("status")) and (status := decoded(answer, Status)).launch == launch:
                if status.verdict:
                    return status
                deadline = max(deadline, time.monotonic() + START_PATIENCE - (time.time() - status.updated))
        raise ComposerError(f"The replay's connector has been silent for {START_PATIENCE:g} s. See `compose logs`.")
    finally:
        cluster.halt()


def _obstacles(plan: Plan, last: LastRun) -> list[str]:
    if not last.ended_cleanly:
        return ["the last run neither finished nor was stopped cleanly"]
    known = {node.name for node in plan.blueprint.nodes}
    fed, obstacles = {name for name, can_be_fed in last.letters.items() if can_be_fed} & known, []
    for name in sorted(fed.union(*(downstream(plan.blueprint, name) for name in fed))):
        node = plan.blueprint.node(name)
        if state := sorted(
            {key for member, keys in last.saved.items() if member.partition(".")[0] == name for key in keys}
        ):
            obstacles.append(f"{name} keeps state ({', '.join(state)}), so its results depend on the other packets")
        elif node.kind == "sink" and not getattr(load_plugin("sink", node.uses), "ADDS", False):
            obstacles.append(f"{name} cannot add to what it has published")
    return obstacles
