"""Whether a start goes on with the stored run, begins a new one, or is refused."""

from broker_runtime.data.blueprint import Blueprint
from broker_runtime.data.graph import key_fields
from broker_runtime.engine.connector.records import Checkpoint, Run
from broker_runtime.errors import RunError


def sharing_of(blueprint: Blueprint) -> dict[str, str]:
    """For each component, what decides which replica holds a key's state."""
    described = {}
    for node in blueprint.nodes:
        keys = sorted({"+".join(each.fields) or each.grouping or "shuffle" for each in blueprint.inputs(node.name)})
        by = f", grouped by {' and '.join(keys)}" if keys else ""
        replicas = "1 replica" if node.replicas == 1 else f"{node.replicas} replicas{by}"
        described[node.name] = f"a {'brick' if node.kind == 'brick' else f'{node.uses} {node.kind}'} with {replicas}"
    return described


def resumes(
    run: Run, checkpoint: Checkpoint, blueprint: Blueprint, endless: bool, fingerprint: str, launch: str
) -> bool:
    if not run.run_id or not run.resumable:
        return False
    if checkpoint.final and run.launch == launch and checkpoint.sharing == sharing_of(blueprint):
        return True  # half published; and publishing may itself have changed a source's database
    if checkpoint.final and run.incremental:
        return _must_be_published(checkpoint, blueprint)
    if not run.endless:
        return not endless and run.fingerprint == fingerprint
    if changes := _unfit_changes(checkpoint, blueprint, endless):
        raise RunError(
            f"This endless run cannot go on with its state: {'; '.join(changes)}. "
            "Undo that; or start with --forget COMPONENT to discard the state of one, or --fresh for all."
        )
    return endless


def _must_be_published(checkpoint: Checkpoint, blueprint: Blueprint) -> bool:
    """Some sinks may hold the run's rows already, so it can be neither dropped nor done again."""
    if checkpoint.sharing != sharing_of(blueprint):
        raise RunError(
            "The last incremental run was cut off as it published, and the components have changed since. "
            "Undo that for one run, or start with --fresh to take everything again."
        )
    return True


def _unfit_changes(checkpoint: Checkpoint, blueprint: Blueprint, endless: bool) -> list[str]:
    stateful = {member.partition(".")[0] for member, names in checkpoint.saved.items() if names}
    if not endless:
        return ["the solution has no live source any more"] if checkpoint.number else []
    now = sharing_of(blueprint)
    waiting = {each.receiver for each in checkpoint.unfinished}
    takers = {node.name for node in blueprint.nodes if node.has_step and blueprint.inputs(node.name)}
    changes = [f"packets still wait for {name}, which is gone" for name in sorted(waiting - takers)]
    for name, before in checkpoint.sharing.items():
        if name not in now:
            changes += [f"{name} has state, and is gone"] if name in stateful else []
        elif now[name] != before and (
            (name in stateful and not _can_move(name, checkpoint, blueprint))
            or not (before.startswith("a brick") and now[name].startswith("a brick"))
        ):
            changes.append(f"{name} was {before}, and is now {now[name]}")
    return changes


def _can_move(name: str, checkpoint: Checkpoint, blueprint: Blueprint) -> bool:
    """All its state is keyed, and each key had one replica, and will have one."""
    for member, names in checkpoint.saved.items():
        manifest = checkpoint.keyed.get(member)
        if member.partition(".")[0] == name and not (manifest and manifest.share and {*names} <= {*manifest.tables}):
            return False
    return blueprint.node(name).replicas == 1 or bool(key_fields(blueprint, name))
