import pytest

from tests.broker_runtime.builtin.sql import servers


@pytest.fixture(scope="session")
def postgresql(require):
    require(servers.postgres_programs(), "PostgreSQL")
    with servers.postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb(require):
    require(servers.mariadb_program(), "MariaDB")
    with servers.mariadb() as server:
        yield server


@pytest.fixture
def sqlite(tmp_path):
    return servers.Server(f"sqlite:///{tmp_path}/shop.db")


@pytest.fixture(params=["postgresql", "mariadb", "sqlite"])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["postgresql", "mariadb"])
def server(request):
    return request.getfixturevalue(request.param)
