import os

import pytest

from tests.broker_runtime.builtin.sql import servers


@pytest.fixture(autouse=True)
def no_public_authorities(request, monkeypatch):
    """PyMySQL loads them for each connection, in 25 ms, and they vouch for no server here. Builds need them."""
    if "engine" not in request.fixturenames:
        monkeypatch.setenv("SSL_CERT_FILE", os.devnull)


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


@pytest.fixture(scope="session")
def mysql(require):
    require(servers.mysql_programs(), "MySQL", x86_only=True)
    with servers.mysql() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(require, postgresql):
    require(servers.program("pgbouncer"), "PgBouncer")
    with servers.pgbouncer(postgresql) as server:
        yield server


@pytest.fixture(scope="session")
def pgvector(require):
    """A newer PostgreSQL, with TLS."""
    programs = require(servers.pgvector_programs(), "PostgreSQL with pgvector", x86_only=True)
    with servers.postgres(programs=programs, tls=True) as server:
        server.run("CREATE EXTENSION IF NOT EXISTS vector")
        yield server


@pytest.fixture
def sqlite(tmp_path):
    return servers.Server(f"sqlite:///{tmp_path}/shop.db")


@pytest.fixture(params=["postgresql", "mariadb", "mysql", "sqlite"])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["postgresql", "mariadb", "mysql"])
def server(request):
    return request.getfixturevalue(request.param)
