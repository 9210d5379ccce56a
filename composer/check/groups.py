"""`together`: which components share a process, and what keeps them from it."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from itertools import permutations

from broker_runtime.api.plugin import Broker
from broker_runtime.serving.endpoint.paths import is_endpoint
from broker_runtime.system.wording import listed, quoted, suggestion
from composer.check.draft import Draft, give_replicas
from composer.check.environments import InstallError, interpreter_for
from composer.check.plan import joint_part
from composer.check.runnable import can_share_work
from composer.check.unavailable import resolves_for_an_image
from composer.spec.model import Group, Solution
from composer.spec.report import Report

_READ_BY_PYTHON = re.compile(r"TZ|LANG|LC_\w+|PYTHON\w+|LD_\w+")
_SEEDING = {  # each with the sign that a brick draws from that generator
    r"(?<![\w.])random\.seed\(|from random import .*\bseed\b": r"(?<![\w.])random\.\w|from random import",
    r"\b(np|numpy)\.random\.seed\(": r"\b(np|numpy)\.random\.(?!default_rng|Generator|RandomState)",
    r"\bmanual_seed\(": r"\btorch\b",
    r"\b(set_seed|seed_everything)\(": r"\b(random|torch)\b",
}


def check_groups(solution: Solution, drafts: Mapping[str, Draft], report: Report) -> None:
    """Once each component's own replicas are settled."""
    for group, members in _groups_in(solution, drafts, report):
        obstacles = [*filter(None, map(_obstacle_in, members)), *clashes(members)]
        if not (obstacles or report.mistakes):
            obstacles += clashing_requirements(members)
        for obstacle in obstacles:
            report.refuse(group.at, obstacle)
        for draft in members if group.replicas else ():
            if draft.component.keys.replicas is None and can_share_work(draft):
                give_replicas(draft.node, group.replicas)
        lead = max(members, key=lambda draft: draft.node.replicas)
        everywhere = {draft.name for draft in members if draft.node.replicas == lead.node.replicas}
        for draft in members:
            draft.node.together = lead.name
            if draft.node.is_reply and _is_fed_only_by(everywhere, draft):
                give_replicas(draft.node, lead.node.replicas)
            if is_endpoint(draft.node) and draft.node.replicas < lead.node.replicas:
                mend = f'Give it "replicas": {lead.node.replicas} too, or take it out of the group.'
                report.refuse(group.at, f"A cluster sends callers to each process, but some lack {draft.name}. {mend}")


def _groups_in(solution: Solution, drafts: Mapping[str, Draft], report: Report) -> list[tuple[Group, list[Draft]]]:
    """Those whose names hold, each with the mappers that lie between its components."""
    found, taken = [], set[str]()
    for group in solution.groups:
        before = len(report.mistakes)
        for name in group.components:
            if name in taken:
                report.refuse(group.at, f"{name} is named twice. A component runs in one group; join the two.")
            elif name not in drafts and name not in solution.unreadable:
                report.refuse(group.at, f"{quoted(name)} is not a component.{suggestion(name, drafts)}")
            taken.add(name)
        if len(report.mistakes) == before and drafts.keys() >= set(group.components):
            mappers = [
                link.connection.source
                for name in group.components
                for link in drafts[name].inputs
                if link.sender in group.components and link.sender != link.connection.source
            ]
            found.append((group, [drafts[name] for name in dict.fromkeys([*group.components, *mappers])]))
    return found


def _is_fed_only_by(senders: set[str], reply: Draft) -> bool:
    """Each of their replicas then keeps to the reply in its own process, so a stream's pieces stay in order."""
    ways = [link.connection for link in reply.inputs]
    return all(way.source in senders and way.is_shuffled for way in ways)


def _obstacle_in(draft: Draft) -> str:
    """Why it needs a process of its own."""
    node = draft.node
    if node.kind == "service":
        return f"{node.name} is a service, and runs in a container of its own. Take it out of the group."
    if node.dialect in ("erdos", "pyleus"):
        return f"{node.name} is run as its own system would run it, in a process of its own. Take it out of the group."
    if not (node.live and _loses_packets_in_a_crash(draft)):
        return ""
    mend = "Take it out of the group" + ", or give it a position with adapter.checkpoint()" * (node.kind == "brick")
    return f"{node.name} cannot read its packets again, so another component's crash would lose some. {mend}."


def clashes(drafts: list[Draft]) -> Iterator[str]:
    """Over what a process has only once."""
    for key in ("python", "base_image"):
        stated = {getattr(draft.part, key): draft.name for draft in drafts if getattr(draft.part, key)}
        if len(stated) > 1:
            each = listed([f"{name} has {quoted(value)}" for value, name in stated.items()])
            yield f'A group has one "{key}", but {each}. Give them the same.'
    texts = {draft.name: _text_of(draft) for draft in drafts}
    for one, other in permutations(drafts, 2):
        for name, value in one.node.env.items():
            is_read = _READ_BY_PYTHON.fullmatch(name) or name in texts[other.name] or name in dict(other.node.variables)
            if (one.name < other.name if name in other.node.env else is_read) and other.node.env.get(name) != value:
                differ = f"{one.name} and {other.name} differ in {name}"
                yield f'A group has one environment, but {differ}. Give both the same "env".'
    for seeding, drawing in _SEEDING.items():
        seeder = next((name for name, text in texts.items() if re.search(seeding, text)), "")
        if other_name := seeder and next(
            (n for n, text in texts.items() if n != seeder and re.search(drawing, text)), ""
        ):
            yield (
                f"{seeder} seeds a random generator that {other_name} would draw from too. "
                f"Give {seeder} its own, such as random.Random(SEED) or numpy.random.default_rng(SEED)."
            )


def clashing_requirements(drafts: list[Draft]) -> Iterator[str]:
    joint = joint_part([draft.part for draft in drafts])
    if any(set(draft.part.requirements) == set(joint.requirements) for draft in drafts):
        return
    try:
        interpreter_for(dataclasses.replace(joint, name=" + ".join(draft.name for draft in drafts)))
    except InstallError as error:
        if not resolves_for_an_image(joint):
            names = listed([draft.name for draft in drafts if draft.part.requirements])
            cause = str(error).partition("\n")[2]
            yield f"The requirements of {names} conflict. Make them agree, or split the group.\n{cause}"


def _loses_packets_in_a_crash(draft: Draft) -> bool:
    """An endpoint's callers are told, and can ask again."""
    node = draft.node
    if node.kind == "brick":
        return not (node.checkpoints or (node.poll is not None and node.keeps_state))
    return bool(draft.plugin and issubclass(draft.plugin, Broker) and not (draft.plugin.REPLAYS or is_endpoint(node)))


def _text_of(draft: Draft) -> str:
    files = (file for file in draft.part.sources.values() if file.suffix == ".py")
    return "\n".join(file.read_text(errors="replace") for file in files)
