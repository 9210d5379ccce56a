"""Prints the status, for `compose status` to read from inside a cluster."""

import sys
from pathlib import Path

from broker_runtime.engine.connector.store import STATUS
from broker_runtime.engine.placement import Placement

if __name__ == "__main__":
    sys.stdout.buffer.write(Path(Placement.from_environment().state, STATUS).read_bytes())
