"""The sender's end of a link: a gRPC stream of frames, held to the receiver's window."""

from collections.abc import Callable, Iterator, Mapping

import grpc

from broker_runtime.engine.wire.channels import LINK, stream_handler
from broker_runtime.engine.wire.envelope import seal, unseal
from broker_runtime.engine.wire.frames import ACKS, SUBSCRIBES, Subscribe, members_on
from broker_runtime.engine.wire.lane import OutgoingLink
from broker_runtime.engine.wire.outbox import Outbox
from broker_runtime.engine.wire.sharing import Lender

LOOK_AGAIN = 1.0  # seconds


def link_handler(
    outbox: Outbox, fail: Callable[[Exception], None], sockets: str, group: Mapping[str, Outbox] | None = None
) -> grpc.GenericRpcHandler:
    """A `group` has an outbox for each of its members."""

    def outbox_of(link: str) -> Outbox:
        return (group or {}).get(members_on(link)[0], outbox)

    def pull(requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        try:
            yield from _frames(outbox_of, requests, context.is_active, sockets)
        except grpc.RpcError:
            pass  # the receiver, or the connector, reports a broken stream
        except Exception as error:
            fail(error)

    return stream_handler(LINK, pull)


def _claim(outbox: Outbox, subscribe: Subscribe, is_wanted: Callable[[], bool]) -> OutgoingLink | None:
    """Waits for as long as the receiver does, as putting large state back may take minutes."""
    while is_wanted():
        was_open = outbox.wiring == subscribe.generation
        if (link := outbox.claim(subscribe.generation, subscribe.link, LOOK_AGAIN)) or was_open:
            return link
    return None


def _frames(
    outbox_of: Callable[[str], Outbox], requests: Iterator[bytes], is_wanted: Callable[[], bool], sockets: str
) -> Iterator[bytes]:
    if (first := next(requests, None)) is None:
        return
    subscribe, _ = unseal(first, SUBSCRIBES)
    link = _claim(outbox := outbox_of(subscribe.link), subscribe, is_wanted)
    if not (link and (lender := link.lender)):
        return
    if subscribe.invites:
        lender.offer(sockets, subscribe)
    try:
        yield from _send(outbox, subscribe.generation, link, lender, requests)
    finally:
        if lender.line:
            lender.line.hang_up()


def _send(
    outbox: Outbox, generation: str, link: OutgoingLink, lender: Lender, acks: Iterator[bytes]
) -> Iterator[bytes]:
    line = None
    while taken := outbox.next_frame(generation, link):
        frame = taken[0]
        sealed, taken = seal(frame, lender.lend(link.sent, *taken)), None
        if line:
            line.put(sealed)
        else:
            yield sealed
            if frame.is_shared and (line := lender.line):
                acks = line.messages()
        if frame.mark and frame.mark.end:
            return
        # Reading acknowledgements only when the window is shut spares a thread for each link.
        while link.shut:
            if (ack := next(acks, None)) is None:
                return
            link.ack, _ = unseal(ack, ACKS)
            lender.hear(link.ack)
