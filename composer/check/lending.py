"""Which bricks read a bytes broker's files for themselves, and so must see its folder."""

from collections.abc import Mapping

from broker_runtime.data.graph import reachable
from composer.check.draft import Draft


def lend_files(drafts: Mapping[str, Draft]) -> None:
    for broker in drafts.values():
        node = broker.node
        if (node.kind, node.uses) != ("broker", "bytes") or not node.mounts:
            continue
        from broker_runtime.builtin.files.file_columns import columns_taken, takes_content_as_it_is

        receivers = [drafts[link.connection.target] for link in broker.outputs]
        # An endless run may be given another solution to go on with, in which a reference would mean nothing.
        is_finite = not any(draft.node.live for draft in drafts.values())
        as_it_is = takes_content_as_it_is(node.gives, node.mapping)
        node.by_reference = is_finite and as_it_is and all(map(_may_spare_reading, receivers))
        borrowers = {receiver.name for receiver in receivers if node.by_reference}
        if "path" in columns_taken(node.gives, node.mapping):
            borrowers |= reachable([node.name], lambda at: [link.connection.target for link in drafts[at].outputs])
        for name in borrowers:
            if drafts[name].node.kind == "brick" and not drafts[name].component.ready_made:
                drafts[name].node.borrows.append(node.name)


def _may_spare_reading(receiver: Draft) -> bool:
    """References are small, so a batch with no limit would gather more files than memory holds."""
    has_no_limit = receiver.findings and receiver.findings.batch and not receiver.node.batch_size
    by_fields = any(link.connection.fields for link in receiver.inputs)
    return bool(receiver.node.cache) and len(receiver.inputs) == 1 and not (has_no_limit or by_fields)
