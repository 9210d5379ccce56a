import logging
import sys
from pathlib import Path

from broker_runtime.system import lean_grpc  # noqa: F401

# isort: split

from broker_runtime.data.blueprint import CONNECTOR, read_blueprint
from broker_runtime.engine.connector.service import ConnectorServer
from broker_runtime.engine.placement import ATTENDED, VERDICT, Placement
from broker_runtime.errors import RunError
from broker_runtime.system.logs import start_logging
from broker_runtime.system.process import leave

placement = Placement.from_environment()
start_logging(CONNECTOR, placement.log_format)
try:
    server = ConnectorServer(read_blueprint(Path(placement.blueprint)), placement)
    server.run()
except (RunError, OSError) as error:
    logging.error("%s", error)
    leave(1)
assert server.coordinator.verdict
failure = {"failed": 1, "refused": 2}.get(server.coordinator.verdict.outcome)
# With no attendant, any status but 0 would have a restart policy run the job again.
leave(VERDICT + failure if failure and ATTENDED in sys.argv else 0)
