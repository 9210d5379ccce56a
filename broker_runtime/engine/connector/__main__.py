import logging
from pathlib import Path

from broker_runtime.data.blueprint import CONNECTOR, read_blueprint
from broker_runtime.engine.connector.service import ConnectorServer
from broker_runtime.engine.placement import Placement
from broker_runtime.errors import RunError
from broker_runtime.system.logs import start_logging
from broker_runtime.system.process import leave

placement = Placement.from_environment()
start_logging(CONNECTOR, placement.log_format)
try:
    ConnectorServer(read_blueprint(Path(placement.blueprint)), placement).run()
except (RunError, OSError) as error:
    logging.error("%s", error)
    leave(1)
# Whatever the verdict: another status would have a restart policy run the job again.
leave(0)
