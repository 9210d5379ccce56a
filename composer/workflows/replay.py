"""Feeds dead letters back in, where adding their results gives what a run without failures would have."""

import sys

from broker_runtime.data.dead_letters import read_dead_letters
from broker_runtime.data.graph import downstream
from broker_runtime.engine.connector.records import Checkpoint, Run
from broker_runtime.engine.connector.store import Store
from broker_runtime.engine.plugins import load_plugin
from broker_runtime.errors import RunError
from composer.check.plan import Plan
from composer.deploy.dead_letters import settle_claims
from composer.errors import UsageError
from composer.folders import chosen_folder, letters_of
from composer.workflows.run import run
from composer.workflows.settings import RunSettings


def replay(plan: Plan) -> int:
    settle_claims(plan.root)
    try:
        letters = {name: read_dead_letters(letters_of(plan.file, name, plan.blueprint.state)) for name in plan.parts}
    except RunError as error:
        raise UsageError(str(error)) from None
    fed = {name for name, own in letters.items() if any(letter.port for letter in own)}
    if not any(letters.values()):
        print("There are no dead letters.", file=sys.stderr)
        return 0
    if not fed:
        raise UsageError(
            f"The dead letters of {', '.join(name for name in letters if letters[name])} never were a component's "
            "input, so they cannot be fed in again. Mend the data or the brick, and run the solution again."
        )
    if obstacles := _obstacles(plan, fed):
        raise UsageError(f"A replay could not add the right results: {'; '.join(obstacles)}. Run the solution again.")
    return run(plan, RunSettings(replay=True))


def _obstacles(plan: Plan, fed: set[str]) -> list[str]:
    store = Store(chosen_folder(plan.file, plan.blueprint.state) or plan.home / "state")
    last_run, checkpoint = store.load(Run), store.load(Checkpoint)
    if not (last_run.verdict and checkpoint.publish and last_run.published == checkpoint.number):
        return ["the last run neither finished nor was stopped cleanly"]
    obstacles = []
    for name in sorted(fed.union(*(downstream(plan.blueprint, name) for name in fed))):
        node = plan.blueprint.node(name)
        if state := sorted(
            {key for member, keys in checkpoint.saved.items() if member.partition(".")[0] == name for key in keys}
        ):
            obstacles.append(f"{name} keeps state ({', '.join(state)}), so its results depend on the other packets")
        elif node.kind == "sink" and not getattr(load_plugin("sink", node.uses), "ADDS", False):
            obstacles.append(f"{name} cannot add to what it has published")
    return obstacles
