"""A model on the Hugging Face Hub, as `files` names it: hf://OWNER/NAME[@REVISION][/PATH][?include=PATTERN,...]."""

import hashlib
import re
from dataclasses import dataclass
from urllib.parse import unquote

SCHEME = "hf://"
FORM = '"hf://OWNER/NAME", then any "@REVISION", "/PATH" within it, and "?include=*.json,model.safetensors"'
_WORD = r"\w[\w.-]*"
_REFERENCE = re.compile(
    rf"hf://(?P<repository>{_WORD}/{_WORD})(?:@(?P<revision>\w[\w.%-]*))?"
    r"(?P<path>(?:/(?!\.\.?(?:[/?]|$))[^/?*\[$]+)*)/?(?:\?include=(?P<include>[^$]+))?",
    re.ASCII,
)


@dataclass(frozen=True)
class HubFiles:
    repository: str
    revision: str
    path: str  # a file or a folder; empty for all
    include: tuple[str, ...]  # patterns within that folder

    @property
    def name(self) -> str:
        """As the lock has it, so that all files of one model come from one commit."""
        return f"{self.repository}@{self.revision}"

    @property
    def folder(self) -> str:
        return f"{self.repository.replace('/', '--')}-{hashlib.sha256(repr(self).encode()).hexdigest()[:8]}"


def hub_files(reference: str) -> HubFiles | None:
    if not (found := _REFERENCE.fullmatch(reference)):
        return None
    include = tuple(pattern.strip() for pattern in (found["include"] or "").split(",") if pattern.strip())
    return HubFiles(found["repository"], unquote(found["revision"] or "main"), found["path"][1:], include)
