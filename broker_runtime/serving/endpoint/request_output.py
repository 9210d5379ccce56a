"""The output of a member on a request's path: a packet's results divide its share of the request among them."""

from collections import defaultdict
from collections.abc import Sequence

from broker_runtime.data.codec.loads import Load, Tag
from broker_runtime.data.dead_letters import DeadLetter
from broker_runtime.engine.member.link_output import LinkOutput
from broker_runtime.engine.step.output import Result
from broker_runtime.engine.wire.control import Start
from broker_runtime.serving.endpoint.fanout import Fanout
from broker_runtime.serving.endpoint.returns import Returns


class RequestOutput(LinkOutput):
    takes_tables = False  # a table has no place for tags

    def open(self, start: Start) -> None:
        self._fanout = Fanout(self._assignment.blueprint, self._assignment.node.name)
        self._returns: Returns = self._returns if start.stays else Returns(self._assignment, start)
        self._keyed: dict[str, list[tuple[bytes, Tag]]] = defaultdict(list)  # by port, since the last flush

    def send(self, results: Sequence[Result], tag: Tag, last: bool = True) -> Tag:
        """A call that is not over keeps a share for itself. A share that no result carries on goes back."""
        shares = (not last) + sum(self._fanout.copies[port] for port, _ in results)
        if not shares:
            self._returns.give(tag, None)
        elif tag[0]:
            tag = tag[0], tag[1] * shares
        for name, packet in results:
            assert not isinstance(packet, Load)
            if name in self._fanout.keyed:
                self._keyed[name].append((packet, tag))
            port = self._outbox.ports[name]
            port.tags.append(tag)
            if port.append(packet):
                self._outbox.flush()
        return tag

    def reply(self, packet: bytes, tag: Tag) -> None:
        self._returns.give(tag, packet)

    def set_aside(self, letters: list[DeadLetter], tags: Sequence[Tag] = ()) -> None:
        super().set_aside(letters)
        for request, _ in tags:
            self._fail(request)

    def buffer(self) -> None:
        return None

    def flush(self) -> None:
        """Tell the endpoints what has ended here."""
        while self._keyed:
            port, sent = self._keyed.popitem()
            load = Load.of_rows([packet for packet, _ in sent], [tag for _, tag in sent])
            for request, _ in self._fanout.keyless(port, load):
                self._fail(request)
        self._returns.send(self._outbox.generation)
        super().flush()

    def _fail(self, request: int) -> None:
        # An exception's own text may hold anything, even another caller's data.
        name = self._assignment.node.name
        self._returns.give((request, 1), f"{name} failed on the request. The cause is in dead-letters/{name}.jsonl.")
