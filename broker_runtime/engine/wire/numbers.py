"""What a pod and the connector say to each other about its replica number. Each answer is a number."""

import msgspec

NUMBER = "/composer.Connector/Number"


class Claim(msgspec.Struct, frozen=True):
    component: str
    pod: str
    version: str
    held: int | None = None  # from an earlier connector
