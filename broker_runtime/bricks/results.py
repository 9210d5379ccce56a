"""What a brick's return value means."""

from collections.abc import Iterator
from typing import Any

from broker_runtime.blueprint import DEFAULT_PORT
from broker_runtime.codec.batches import columns_of
from broker_runtime.codec.columns import to_rows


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


def packets_of_batch(batch: Any) -> list[Any]:
    """The results in what a batch brick gave, one for each packet."""
    if isinstance(batch, list):
        return batch
    if (columns := columns_of(batch)) is None:
        raise TypeError(
            f"process_batch gave a {type(batch).__name__}, and not a batch. "
            "Give a list, a dict of arrays, a DataFrame or a RecordBatch."
        )
    return to_rows(columns)
