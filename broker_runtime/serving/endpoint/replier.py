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
        strays = []
        for tag, row in zip(parcel.tags, parcel.rows, strict=True):
            if tag[0]:
                self.output.reply(row, tag)
            else:
                strays.append(decode(row))
        self.letters.rejected(self.sink.write(strays))
