"""Whether a start goes on with the stored run, begins a new one, or is refused."""

from msgspec import Struct
from msgspec.structs import replace

from broker_runtime.data.blueprint import Blueprint
from broker_runtime.data.graph import key_fields
from broker_runtime.engine.connector.records import Checkpoint, Run
from broker_runtime.engine.connector.world import Launch
from broker_runtime.engine.keyed.manifest import Manifest
from broker_runtime.engine.wire.control import Snapshot
from broker_runtime.errors import RunError


class Holdings(Struct, frozen=True):
    """What members had when they stood still."""

    saved: dict[str, list[str]]
    keyed: dict[str, Manifest]
    ended: set[str]

    @classmethod
    def in_checkpoint(cls, checkpoint: Checkpoint) -> "Holdings":
        return cls(checkpoint.saved, checkpoint.keyed, {member for member, it in checkpoint.marks.items() if it.end})

    @classmethod
    def of(cls, snapshots: dict[str, Snapshot]) -> "Holdings":
        return cls(
            {member: ["what cannot be saved"] if it.unsaveable else it.saved for member, it in snapshots.items()},
            {member: it.keyed for member, it in snapshots.items() if it.keyed},
            {member for member, it in snapshots.items() if it.finished},
        )


def obstacle(name: str, holdings: Holdings, blueprint: Blueprint) -> str:
    """To sharing a component's work out anew, as `blueprint` says: each key must have one replica, before and after."""
    saved = {member: names for member, names in holdings.saved.items() if member.partition(".")[0] == name}
    if ended := holdings.ended & saved.keys():
        return "" if len(ended) == len(saved) else f"Some replicas of {name} have finished."
    for member, names in saved.items():
        manifest = holdings.keyed.get(member)
        if plain := [it for it in names if not (manifest and it in manifest.tables)]:
            return (
                f"{name} keeps plain state ({', '.join(plain)}), which cannot move to other replicas. "
                "Keep it in a KeyedState, or list a mere cache in TRANSIENT."
            )
        has_owners = blueprint.node(name).replicas == 1 or key_fields(blueprint, name)
        if manifest and not (manifest.share and has_owners):
            return f'The keys of {name} can move only where its connection has "grouping": {{"fields": ["KEY"]}}.'
    return ""


def as_scaled(blueprint: Blueprint, run: Run, launch: Launch) -> Blueprint:
    """`compose scale` holds for its launch. What the load or a cluster has chosen holds for as long as the run."""
    is_same_launch = run.launch == launch.id and bool(launch.id or run.verdict is None)
    counts = {}
    for node in blueprint.nodes:
        written, count = run.replicas.get(node.name, (0, 0))
        lasts = run.resumable and (count <= node.scaling.max if node.scaling else launch.follow)
        if written == node.replicas and not node.fixed and (lasts or (is_same_launch and not node.scaling)):
            counts[node.name] = count
    return blueprint.scaled(counts)


def with_present_names(checkpoint: Checkpoint, blueprint: Blueprint) -> Checkpoint:
    """The first replica has a number only where the solution gives it others."""
    nodes = [node for node in blueprint.nodes if blueprint.inputs(node.name)]
    names = {earlier: node.member(0) for node in nodes for earlier in (node.name, f"{node.name}.0")}
    renamed = {
        field: {names.get(member, member): it for member, it in getattr(checkpoint, field).items()}
        for field in ("states", "saved", "keyed", "marks")
    }
    return replace(checkpoint, **renamed)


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
    if checkpoint.final and run.launch == launch and _fits(checkpoint, blueprint):
        return True  # half published; and publishing may itself have changed a source's database
    if checkpoint.final and run.incremental:
        return _must_be_published(checkpoint, blueprint)
    if not run.endless:
        return not endless and run.fingerprint == fingerprint and not _reshared_in_vain(checkpoint, blueprint)
    if changes := _unfit_changes(checkpoint, blueprint, endless):
        raise RunError(
            f"This endless run cannot go on with its state: {'; '.join(changes)}. "
            "Undo that; or start with --forget COMPONENT to discard the state of one, or --fresh for all."
        )
    return endless


def _must_be_published(checkpoint: Checkpoint, blueprint: Blueprint) -> bool:
    """Some sinks may hold the run's rows already, so it can be neither dropped nor done again."""
    if not _fits(checkpoint, blueprint):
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
    changes += [f"{name} has state, and is gone" for name in sorted(stateful - now.keys())]
    stuck = _reshared_in_vain(checkpoint, blueprint)
    return changes + [f"{name} was {checkpoint.sharing[name]}, and is now {now[name]}" for name in stuck]


def _fits(checkpoint: Checkpoint, blueprint: Blueprint) -> bool:
    return checkpoint.sharing.keys() == sharing_of(blueprint).keys() and not _reshared_in_vain(checkpoint, blueprint)


def _reshared_in_vain(checkpoint: Checkpoint, blueprint: Blueprint) -> list[str]:
    """The components that are shared out otherwise than their state was, which cannot follow."""
    stuck, holdings = [], Holdings.in_checkpoint(checkpoint)
    for name, now in sharing_of(blueprint).items():
        if (before := checkpoint.sharing.get(name, now)) != now:
            node, is_same_kind = blueprint.node(name), before.partition(" with ")[0] == now.partition(" with ")[0]
            # A reply stores nothing, and a group sets its replicas.
            can_follow = node.kind == "brick" or (node.kind == "service" and not node.fixed) or node.is_reply
            stuck += [] if is_same_kind and can_follow and not obstacle(name, holdings, blueprint) else [name]
    return stuck
