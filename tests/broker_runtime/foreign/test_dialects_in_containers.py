import pytest

from composer.deploy.names import solution_id
from tests.broker_runtime.foreign.programs import PYLEUS, PYLEUS_LOG, TITAN, TITAN_LOG, write
from tests.composer.build.images.support import HOST_BASE
from tests.containers.conftest import containers, engine  # noqa: F401
from tests.support import wait_until

pytestmark = pytest.mark.usefixtures("containers")


def test_a_titan_flow(project, request):
    write(project, TITAN)
    request.getfixturevalue("containers").solution_id = solution_id(project.root / "flow.yml")
    done = project.compose("up", "flow.yml", *HOST_BASE)
    assert [line for line in TITAN_LOG if line not in done.stdout + done.stderr] == []


def test_a_pyleus_topology(project, request):
    write(project, PYLEUS | {"pyleus_topology.yaml": PYLEUS["pyleus_topology.yaml"].replace("hint: 3", "hint: 2")})
    stack = request.getfixturevalue("containers")
    stack.solution_id = solution_id(project.root / "pyleus_topology.yaml")
    project.compose("up", "pyleus_topology.yaml", "--detach", *HOST_BASE)
    wait_until(lambda: PYLEUS_LOG.encode() in stack["report"].logs(), "the counts")
