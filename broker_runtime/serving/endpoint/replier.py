"""The `reply` sink on a request's path."""

from broker_runtime.data.codec.packets import decode
from broker_runtime.engine.member.hosted_sink import HostedSink
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.serving.endpoint.request_output import RequestOutput


class Replier(HostedSink):
    """Only the packets of no request reach the sink itself."""

    def consume(self, parcel: Parcel) -> None:
        if not parcel.tags:
            return super().consume(parcel)
        assert isinstance(self.output, RequestOutput)
        tags, rows = parcel.tags, parcel.rows
        self.output.reply(shares := [(tag[0], tag[1], row) for tag, row in zip(tags, rows, strict=True) if tag[0]])
        if len(shares) < parcel.count:
            strays = [decode(row) for tag, row in zip(tags, rows, strict=True) if not tag[0]]
            self.letters.rejected(self.sink.write(strays))
