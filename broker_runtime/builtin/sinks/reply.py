"""Answers an endpoint's caller. `serving` sends each request's packets back, and only those of none come here."""

from typing import Any

from broker_runtime.api.plugin import Rejected, Settings, Sink

NO_CALLER = (
    "It stems from no request, so there is no caller to answer. Only what `process` gives for a request's packet can "
    "be a reply: connect other sources, ticks, windows and threads to another sink."
)


class ReplySink(Sink[Settings]):
    """Answers the caller of the endpoint, without waiting for a checkpoint."""

    SETTINGS = Settings
    STAGES = False
    ANY_THREAD = True

    def recover(self, receipt: Any) -> None:
        pass

    def write(self, packets: list[Any]) -> list[Rejected]:
        # The caller of a replayed dead letter has had its error long ago.
        return [] if self.context.adding else [Rejected(packet, NO_CALLER) for packet in packets]

    def stage(self) -> None:
        pass

    def publish(self, receipt: Any) -> None:
        pass


PLUGIN = ReplySink
