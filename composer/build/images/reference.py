"""Image names, as Docker reads them."""

import re
from typing import Self

from msgspec import Struct

from composer.errors import UsageError

DOCKER_HUB = "docker.io"
TAG = r"\w[\w.-]{0,127}"
_HOST = r"localhost(?::\d+)?|[\w-]+(?:\.[\w-]+)+(?::\d+)?|[\w-]+:\d+|\[[0-9a-f:]+\](?::\d+)?"
_SEGMENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = (
    rf"(?:(?P<host>{_HOST})/)?(?P<repository>{_SEGMENT}(?:/{_SEGMENT})*)"
    rf"(?::(?P<tag>{TAG}))?(?:@(?P<digest>sha256:[0-9a-f]{{64}}))?"
)


class Reference(Struct, frozen=True):
    host: str
    repository: str
    tag: str = ""
    digest: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(_REFERENCE, text, re.ASCII)
        if not found:
            shown = re.sub(r"[^/]*:[^/]*@(?!sha256:)", "", text)
            raise UsageError(f'"{shown}" is not an image name. Write HOST/PATH:TAG, with PATH in lower case.')
        host, repository = found["host"] or DOCKER_HUB, found["repository"]
        if host == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        return cls(host, repository, found["tag"] or "", found["digest"] or "")

    @property
    def name(self) -> str:
        return f"{self.host}/{self.repository}"
