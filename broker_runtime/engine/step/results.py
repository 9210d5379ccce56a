"""What a brick's return value means."""

from collections.abc import Iterator
from typing import Any

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.data.codec.batches import columns_of
from broker_runtime.data.codec.columns import to_rows


def addressed(result: Any) -> Iterator[tuple[Any, str]]:
    """Each payload in `result`, with its port."""
    if result.__class__ is tuple:
        if len(result) != 2 or not isinstance(result[1], str):
            raise TypeError(
                f"A tuple means (payload, port), but the brick gave one of {len(result)} with no port's name last. "
                "To send several values as one packet, use a dict, a list or a NamedTuple."
            )
        if result[0] is not None:
            yield result
    elif isinstance(result, Iterator):
        for item in result:
            yield from addressed(item)
    elif result is not None:
        yield result, DEFAULT_PORT


def batch_results(result: Any) -> Iterator[tuple[Any, str]]:
    """Each packet in what a batch brick gave, with its port."""
    for batch, name in addressed(result):
        if not isinstance(batch, list):
            if (columns := columns_of(batch)) is None:
                raise TypeError(
                    f"process_batch gave a {type(batch).__name__}, and not a batch. "
                    "Give a list, a dict of arrays, a DataFrame or a RecordBatch."
                )
            batch = to_rows(columns)
        for value, port in addressed(iter(batch)):
            yield value, name if port == DEFAULT_PORT else port


def aligned_entries(result: Any, count: int) -> tuple[list[Any], str]:
    """What an ALIGNED brick gave for each of the `count` packets of its batch, and from which port."""
    batches = list(addressed(result))
    batch, port = batches[0] if len(batches) == 1 else ([], "")
    entries = batch if isinstance(batch, list) else [row for row, _ in batch_results((batch, port))]
    if len(entries) != count:
        gave = f"{len(batches)} batches" if len(batches) > 1 else f"{len(entries)} results"
        raise ValueError(
            f"The brick is ALIGNED, but gave {gave} for {count} packets, which cannot be matched to them. "
            "Give one batch with an entry for each packet (in a list, None for no result), or remove ALIGNED."
        )
    return entries, port


def hook_results(result: Any, batch_brick: bool) -> Iterator[tuple[Any, str]]:
    """A batch brick's `finish` may give a batch, or one packet that sums up."""
    for payload, port in addressed(result):
        yield from batch_results((payload, port)) if batch_brick and _is_batch(payload) else [(payload, port)]


def _is_batch(payload: Any) -> bool:
    if isinstance(payload, dict):
        return bool(payload) and all(getattr(column, "ndim", 0) for column in payload.values())
    return isinstance(payload, list) or hasattr(type(payload), "columns")
