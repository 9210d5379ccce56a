"""Keys by which a receiver can tell a packet that a crash made us send again."""

import hashlib

from broker_runtime.api.plugin import Context


class Identities:
    """A key covers the packet's number and content. If a recovery changes the order, no key gets another content."""

    def __init__(self, context: Context, sent: int | None) -> None:
        self.prefix = f"{context.run_id}\0{context.component}\0{context.replica}\0".encode()
        self.sent = sent or 0

    def next(self, content: bytes) -> str:
        self.sent += 1
        return hashlib.blake2b(b"%b%d\0%b" % (self.prefix, self.sent, content), digest_size=16).hexdigest()
