import socket

import pytest

from composer.build.images import engine
from composer.errors import ComposerError


def test_an_engine_that_hangs_is_named_and_not_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "PATIENCE", 0.2)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/engine")
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(f"{tmp_path}/engine")
        silent.listen()
        with pytest.raises(ComposerError, match=r"runs, but has not answered for 0\.2 s\. Restart it"):
            engine.find_engine.__wrapped__()
