"""The token that Composer makes for a solution's endpoints. It lies with the members' keys, and travels as they do."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from broker_runtime.data.blueprint import Blueprint
from broker_runtime.serving.endpoint.paths import TOKEN_FILE, endpoints


def needs_token(blueprint: Blueprint) -> bool:
    # A variable may yet turn out not to make an endpoint public.
    return any(
        node.settings.get("token") is None and node.settings.get("public") is not True for node in endpoints(blueprint)
    )


def ensure_token(home: Path, renew: bool = False) -> Path:
    file = home / "keys" / "member" / TOKEN_FILE
    if renew or not file.exists():
        home.mkdir(parents=True, exist_ok=True)
        (home.parent / ".gitignore").write_text("*\n")
        for folder in (file.parent.parent, file.parent):
            folder.mkdir(mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent.parent) as scratch:
            draft = Path(scratch, TOKEN_FILE)
            draft.touch(mode=0o600)
            draft.write_text(os.urandom(24).hex() + "\n")
            if renew:
                draft.replace(file)
            else:
                # `compose run & compose token` must agree, whichever is first.
                with suppress(FileExistsError):
                    file.hardlink_to(draft)
    return file
