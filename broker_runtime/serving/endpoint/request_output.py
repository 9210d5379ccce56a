"""The output of a member on a request's path: a packet's results divide its share of the request among them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from broker_runtime.data.codec.converting import field_at_fault
from broker_runtime.data.codec.loads import Load, Tag
from broker_runtime.data.dead_letters import DeadLetter
from broker_runtime.data.graph import upstream
from broker_runtime.engine.member.link_output import LinkOutput
from broker_runtime.engine.step.output import Result
from broker_runtime.engine.step.requests import Notices
from broker_runtime.engine.wire.control import Broken, Start
from broker_runtime.serving.endpoint.fanout import Fanout
from broker_runtime.serving.endpoint.numbering import OWNER, owners
from broker_runtime.serving.endpoint.paths import called_directly
from broker_runtime.serving.endpoint.returns import Returns, Share


class RequestOutput(LinkOutput):
    """Where no checkpoint looks for state, a brick keeps a share of its first requests until it has looked itself."""

    takes_tables = False  # a table has no place for tags
    notices: Notices
    _returns: Returns

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.notices = Notices()
        self._keyed: dict[str, list[tuple[bytes, Tag]]] = defaultdict(list)  # by port, since the last flush
        self._kept: list[Tag] | None = None
        self._is_exempt = False

    def open(self, start: Start) -> None:
        def broken(endpoint: str) -> None:
            self._reporter.report(Broken(endpoint, start.move))

        blueprint, node = self._assignment.blueprint, self._assignment.node
        senders = upstream(blueprint, node.name)
        endpoints = {
            owner: (member, start.addresses[member])
            for member, owner in owners(blueprint).items()
            if member.partition(".")[0] in senders
        }
        if hasattr(self, "_returns"):
            self._returns.close()
        self._fanout = Fanout(blueprint, node.name)
        direct = called_directly(blueprint, node.name)
        self._direct = {  # by the bits of the endpoint, whether its requests go elsewhere too
            owner: direct[name]
            for owner, (member, _) in endpoints.items()
            if (name := member.partition(".")[0]) in direct
        }
        self._returns = Returns(self._assignment, start, endpoints, self.notices.hear, broken)
        self._is_exempt = node.kind == "brick" and node.name in start.exempt
        self._kept = [] if self._is_exempt else None

    def send(self, results: Sequence[Result], tag: Tag, last: bool = True) -> Tag:
        """A call that is not over keeps a share for itself. A share that no result carries on goes back."""
        request, divisor = tag
        keeps, shares = last and request and self._kept is not None, 0
        for name, _ in results:
            shares += self._fanout.copies[name]
        if request and shares and (keeps or not last):
            # As 1/d = 1/(d + 1) + 1/(d (d + 1)). With halves, a tag would grow by a bit for each part of a stream.
            tag, given = (request, divisor + 1), (request, divisor * (divisor + 1) * shares)
        else:
            given = (request, divisor * shares) if request and shares else tag
        if keeps and self._kept is not None:
            self._kept.append(tag)
        elif last and not shares:
            self._returns.give(tag, None)
        for name, packet in results:
            assert not isinstance(packet, Load)
            if name in self._fanout.keyed:
                self._keyed[name].append((packet, given))
            port = self._outbox.ports[name]
            port.tags.append(given)
            if port.append(packet):
                self._outbox.flush()
        return tag

    def send_each(self, results: Sequence[Result], tags: Sequence[Tag]) -> None:
        name = results[0][0]
        if self._kept is not None or self._fanout.copies[name] != 1 or name in self._fanout.keyed:
            return super().send_each(results, tags)
        port = self._outbox.ports[name]
        port.tags += tags
        port.buffer += [packet for _, packet in results]
        self.flush()

    def reply(self, shares: Sequence[Share]) -> None:
        self._returns.give_all(shares)

    def set_aside(self, letters: list[DeadLetter], tags: Sequence[Tag] = ()) -> None:
        super().set_aside(letters)
        for request, _ in tags:
            self._fail(request)

    def refuse(self, letters: list[DeadLetter], tags: Sequence[Tag]) -> None:
        """Only here can a model's validators run. What they refuse in a request is its caller's to mend.

        So it is no dead letter, by which callers could fail the run, unless another receiver may have taken it.
        """
        if not self._direct:
            return self.set_aside(letters, tags)
        for letter, tag in zip(letters, tags, strict=True):
            goes_elsewhere = self._direct.get(tag[0] & OWNER) if tag[0] else None
            if goes_elsewhere is None or (field := field_at_fault(letter.cause)) is None:
                self.set_aside([letter], [tag])
                continue
            if goes_elsewhere:
                self.set_aside([letter])
            cause = letter.cause if field else letter.cause.replace("The packet", "The request", 1)
            self._returns.give((tag[0], 1), (cause, field, goes_elsewhere))

    def buffer(self) -> None:
        return None

    def asks_for_state(self, urgently: bool) -> bool:
        return bool(self._kept) if urgently else self._is_exempt

    def learn_of_state(self, keeps_state: bool) -> None:
        if self._kept:
            self._returns.give_all([(request, divisor, None) for request, divisor in self._kept])
        if self._kept or keeps_state:
            self._kept, self._is_exempt = None, not keeps_state
            self._returns.send(keeps_state)

    def messages_sent(self) -> dict[str, int]:
        return {f"{self._assignment.member}>{name}": count for name, count in self._returns.sent.items() if count}

    def flush(self, may_chain: bool = True) -> None:
        """Tell the endpoints what has ended here."""
        while self._keyed:
            port, sent = self._keyed.popitem()
            load = Load.of_rows([packet for packet, _ in sent], [tag for _, tag in sent])
            for request, _ in self._fanout.keyless(port, load):
                self._fail(request)
        self._letters.flush()  # before its caller hears of it
        self._returns.send()
        super().flush(may_chain)

    def _fail(self, request: int) -> None:
        # An exception's own text may hold anything, even another caller's data.
        name = self._assignment.node.name
        self._returns.give((request, 1), f"{name} failed on the request. The cause is in dead-letters/{name}.jsonl.")
