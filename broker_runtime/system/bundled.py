"""How each container of a bundle starts: KEYS HOSTS COMMAND... It knows no user and holds no key until then.

It becomes whoever owns the bundle, so that they own the output. The one container that is given HOSTS issues this
deployment's keys into KEYS, at its first start, and the others wait for theirs in KEYS.
"""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

LAST_FILE = "key.pem"
_DAY = 24 * 60 * 60
_LIFE = 20 * 365 * _DAY  # nothing is there to renew them


def become_owner_of(path: Path) -> None:
    owner = path.stat()
    os.setgroups([])
    os.setgid(owner.st_gid)
    os.setuid(owner.st_uid)


def issue_keys(folder: Path, hosts: list[str]) -> None:
    """The authority's own key is not kept, so no container can issue another."""
    from broker_runtime.system.certificates import Authority, write_private

    start, end = time.time() - _DAY, time.time() + _LIFE
    folder.chmod(0o700)
    scratch = tempfile.mkdtemp()
    authority = Authority.create(Path(scratch), start, end)
    shutil.rmtree(scratch)
    write_private(folder / "member" / "token", f"{os.urandom(24).hex()}\n".encode())
    authority.issue(folder / "client", [], start, end)
    authority.issue(folder / "member", hosts, start, end)


if __name__ == "__main__":
    keys, hosts, *command = sys.argv[1:]
    become_owner_of(Path(keys))
    if hosts and not Path(keys, "member", LAST_FILE).exists():
        issue_keys(Path(keys), hosts.split(","))
    while not hosts and not Path(keys, LAST_FILE).exists():
        time.sleep(0.05)
    os.execvp(command[0], command)
