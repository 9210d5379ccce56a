"""The metrics of requests and batches."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from broker_runtime.engine.connector.records import Status

HISTOGRAMS = {
    "request_seconds": "Time from taking a request to the end of its answer",
    "queue_seconds": "Time that a request waited at its endpoint",
    "batch_size": "Packets in one call of process_batch",
}


def request_metrics(status: Status) -> Iterator[Any]:
    from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

    for name, meaning in HISTOGRAMS.items():
        family = HistogramMetricFamily(f"composer_{name}", meaning, labels=["component", "member"])
        for member, it in status.members.items():
            if histogram := it.beat.histograms.get(name):
                buckets = zip([*map(str, histogram.bounds), "+Inf"], accumulate(histogram.counts), strict=True)
                family.add_metric([it.component, member], list(buckets), histogram.total)
        yield family
    refused = CounterMetricFamily(
        "composer_refused", "Errors given to callers", labels=["component", "member", "status"]
    )
    for member, it in status.members.items():
        for code, count in it.beat.refusals.items():
            refused.add_metric([it.component, member, str(code)], count)
    yield refused
