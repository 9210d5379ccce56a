"""A brick's `cache`: whether it can have one, and the digest of the code that its results come from."""

import hashlib

from broker_runtime.data.blueprint import Caching
from broker_runtime.engine.step.loading import CONVENTIONAL_NAMES
from broker_runtime.system.files import file_digest
from broker_runtime.system.wording import quoted, suggestion
from composer.check.draft import Draft
from composer.check.environments import requirements_digest
from composer.check.plan import Part
from composer.check.probe_format import Findings
from composer.check.sources import Code
from composer.spec.keys import BrickKeys, CacheKeys
from composer.spec.report import Report


def check_cache(draft: Draft, keys: BrickKeys, code: Code, findings: Findings, report: Report) -> None:
    at, node = draft.at / "cache", draft.node
    if obstacle := _obstacle(draft, keys, findings):
        return report.refuse(at, obstacle)
    node.cache = caching_of(code, draft.part, keys.cache if isinstance(keys.cache, CacheKeys) else CacheKeys())
    known = [*node.settings, *node.env, *node.cache.variables]
    for name in (name for name in node.cache.ignore if name not in known):
        mend = suggestion(name, known, "Those are")
        report.refuse(at / "ignore", f"{quoted(name)} is neither an option nor a variable of {draft.name}.{mend}")


def caching_of(code: Code, part: Part, keys: CacheKeys) -> Caching:
    from composer.check.reach import reach

    assert part.entry
    modules = {name: file.read_bytes() for name, file in part.sources.items() if file in code.reached}
    reached = reach(modules, part.entry.module, (part.entry.name,) if part.entry.name else CONVENTIONAL_NAMES)
    surroundings = (part.python, part.base_image, sorted(part.system_packages))
    digest = hashlib.sha256(repr((part.entry.module, part.entry.name, reached.text, surroundings)).encode())
    digest.update(requirements_digest(sorted(part.requirements)).encode())
    for name, file in part.sources.items():
        # A config.yml may serve several bricks, and what it gives this one is among its options.
        if name not in modules and (file != code.config or file.name in reached.text):
            digest.update(repr((name, file_digest(file))).encode())
    lifetime = None if keys.expire_after is None else float(keys.expire_after)
    return Caching(digest.hexdigest(), lifetime, tuple(keys.ignore), tuple(sorted(reached.variables)))


def _obstacle(draft: Draft, keys: BrickKeys, findings: Findings) -> str:
    uses = draft.node.uses
    if draft.is_source:
        return "" if draft.miswired else 'An inlet has no packets to keep results for. Remove "cache".'
    if findings.dialect:
        return f'{uses} is written for another system, whose bricks cannot be cached. Remove "cache".'
    if keys.outputs:
        return (
            'A cached brick is not always called, so its files would be missing from "outputs". '
            'Return each as {"name": ..., "content": ...} to a bytes sink.'
        )
    if findings.hooks:
        return (
            f"{uses} has {findings.hooks[0]}, so what it gives depends on more than one packet. "
            'Move the costly call into a brick of its own, or remove "cache".'
        )
    if findings.changes:
        return (
            f"{uses} keeps state ({', '.join(findings.changes)}), so a result may depend on the packets before it. "
            'List in TRANSIENT what has no effect on results, such as a count; or remove "cache".'
        )
    if findings.batch and not findings.aligned:
        return (
            f"Results are kept for each packet, and nothing says which of those of {uses} is whose. "
            "Give one entry for each packet of the batch, in their order, and declare ALIGNED = True."
        )
    return ""
