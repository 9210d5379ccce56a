"""A solution's own certificate authority, and what it has issued.

keys/authority.key    never leaves this folder
keys/member/          mounted in every container
keys/client/          for the user's own gRPC clients
"""

import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import msgspec

from broker_runtime.system.files import read_record
from composer.generated import write_if_changed

FORMAT_VERSION = 1
FILES = ("ca.pem", "cert.pem", "key.pem")
MEMBER_NAME = "member.composer"
DAY = 24 * 60 * 60
AUTHORITY_LIFE = 20 * 365 * DAY
LIFE = 3 * 365 * DAY
RENEW_BEFORE = 2 * 365 * DAY  # so that whatever was just built has two years left


class _Issued(msgspec.Struct):
    format_version: int
    names: list[str]
    expires: float
    authority_expires: float


@dataclass(frozen=True)
class Keys:
    folder: Path
    expires: float

    @property
    def member(self) -> Path:
        return self.folder / "member"

    @property
    def client(self) -> Path:
        return self.folder / "client"


def ensure_keys(home: Path, hosts: Collection[str] = (), renew: bool = False, now: float | None = None) -> Keys:
    """Certificates that name `hosts` and are far from expiry. `renew` replaces the authority, which revokes all."""
    folder, now = home / "keys", now or time.time()
    issued = _read(folder)
    names = sorted({MEMBER_NAME, "localhost", *hosts, *(issued.names if issued else ())})
    if issued and not renew and issued.names == names and issued.expires - now > RENEW_BEFORE:
        return Keys(folder, issued.expires)

    from broker_runtime.system.certificates import Authority

    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    (folder / "issued.json").unlink(missing_ok=True)
    if issued and not renew and issued.authority_expires - now > LIFE:
        authority, authority_expires = Authority.read(folder), issued.authority_expires
    else:
        authority_expires = now + AUTHORITY_LIFE
        authority = Authority.create(folder, now - DAY, authority_expires)
    keys = Keys(folder, now + LIFE)
    authority.issue(keys.member, names, now - DAY, keys.expires)
    authority.issue(keys.client, [], now - DAY, keys.expires)
    record = _Issued(FORMAT_VERSION, names, keys.expires, authority_expires)
    write_if_changed(folder / "issued.json", msgspec.json.encode(record))
    return keys


def _read(folder: Path) -> _Issued | None:
    needed = ("authority.key", "authority.pem", *(f"{who}/{file}" for who in ("member", "client") for file in FILES))
    if not all((folder / name).is_file() for name in needed):
        return None
    return read_record(folder / "issued.json", _Issued)
