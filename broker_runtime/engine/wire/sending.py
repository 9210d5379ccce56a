"""The sender's end of a link: a gRPC stream of frames, held to the receiver's window."""

from collections.abc import Callable, Iterator

import grpc

from broker_runtime.data.codec.loads import Load
from broker_runtime.data.codec.values import array_header
from broker_runtime.engine.wire.channels import LINK, stream_handler
from broker_runtime.engine.wire.envelope import seal, unseal
from broker_runtime.engine.wire.frames import ACKS, SUBSCRIBES, Frame
from broker_runtime.engine.wire.outbox import Outbox

START_PATIENCE = 30.0


def link_handler(outbox: Outbox, fail: Callable[[Exception], None]) -> grpc.GenericRpcHandler:
    def pull(requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        try:
            yield from _frames(outbox, requests)
        except grpc.RpcError:
            pass  # the receiver, or the connector, reports a broken stream
        except Exception as error:
            fail(error)

    return stream_handler(LINK, pull)


def _frames(outbox: Outbox, requests: Iterator[bytes]) -> Iterator[bytes]:
    if (first := next(requests, None)) is None:
        return
    subscribe, _ = unseal(first, SUBSCRIBES)
    link = outbox.claim(subscribe.generation, subscribe.link, START_PATIENCE)
    while link and (taken := outbox.next_frame(subscribe.generation, link)):
        mark = taken[0].mark
        sealed, taken = _seal(*taken), None
        yield sealed
        if mark and mark.end:
            return
        # Reading acknowledgements only when the window is shut spares a thread for each link.
        while link.shut:
            if (request := next(requests, None)) is None:
                return
            link.ack, _ = unseal(request, ACKS)


def _seal(frame: Frame, load: Load) -> bytes:
    if load.columnar:
        return seal(frame, load.parts, load.size)
    header = array_header(load.packets)
    return seal(frame, [header, *load.parts], len(header) + load.size)
