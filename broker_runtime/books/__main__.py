"""`python -m broker_runtime.books ROLE [APPLICATION [COMMAND...]]`, in a container."""

import sys
from pathlib import Path

import msgspec

from broker_runtime.books.clock import StoppableClock
from broker_runtime.books.ledger import ApplicationLedger
from broker_runtime.books.programme import LEDGER, PROGRAMME, Programme
from broker_runtime.books.roles import Roles
from broker_runtime.errors import RunError
from broker_runtime.system.logs import hide_variables

role, *arguments = sys.argv[1:]
try:
    programme = msgspec.json.decode(Path(PROGRAMME).read_bytes(), type=Programme)
    hide_variables(msgspec.to_builtins(programme))
    clock = StoppableClock()
    roles = Roles(programme, ApplicationLedger(Path(LEDGER)), clock)
    sys.exit(clock.heeding_signals(lambda: getattr(roles, role)(*arguments)))
except (RunError, OSError) as error:
    sys.exit(str(error))
