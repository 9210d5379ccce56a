"""PostgreSQL and MariaDB from Debian's packages, each in a folder of its own."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

from broker_runtime.builtin.sql.address import DatabaseSettings, address_of
from broker_runtime.builtin.sql.database import connect
from tests.broker_runtime.builtin.sinks.support import serving
from tests.support import free_port

PASSWORD = "s3cret-word"


class Server:
    def __init__(self, url):
        self.url = url

    def connect(self):
        return closing(connect(address_of(DatabaseSettings(url=self.url)), writes=True))

    def run(self, *statements):
        with self.connect() as database:
            return [
                database.run(statement.replace("%", "%%") if database.MARK == "%s" else statement)
                for statement in statements
            ][-1]

    def new_table(self, columns=None):
        name = f"t_{uuid.uuid4().hex[:10]}"
        if columns:
            self.run(f"CREATE TABLE {name} ({columns})")
        return name


def postgres_programs():
    return max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)


def mariadb_program():
    return shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")


@contextmanager
def _folder(owner):
    """Neither server runs as root."""
    user = owner if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        yield Path(folder), {"user": user, "cwd": folder}


@contextmanager
def postgres(host="127.0.0.1", durable=False):
    programs, port = postgres_programs(), free_port()
    with _folder("postgres") as (folder, options):
        (folder / "password").write_text(PASSWORD)
        create = [programs / "initdb", "-D", "data", "-U", "tester", "--pwfile=password", "-E", "UTF8", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, **options)
        (folder / "data/pg_hba.conf").write_text("host all all samenet md5\n")
        command = [programs / "postgres", "-D", "data", "-h", host, "-p", str(port), "-k", "", *["-F"] * (not durable)]
        with serving(command, folder / "log", "ready to accept connections", signal.SIGQUIT, **options):
            yield Server(f"postgresql://tester:{PASSWORD}@{host}:{port}/postgres")


@contextmanager
def mariadb(host="127.0.0.1", durable=False):
    port = free_port()
    with _folder("mysql") as (folder, options):
        common = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=32M"]
        subprocess.run(["mariadb-install-db", *common, "--skip-test-db"], check=True, capture_output=True, **options)
        (folder / "init.sql").write_text(
            f"CREATE DATABASE shop CHARACTER SET utf8mb4;\nGRANT ALL ON shop.* TO tester IDENTIFIED BY '{PASSWORD}';\n"
        )
        command = [
            mariadb_program(), *common, f"--bind-address={host}", f"--port={port}", f"--socket={folder}/socket",
            f"--init-file={folder}/init.sql", "--skip-name-resolve", f"--innodb-flush-log-at-trx-commit={int(durable)}",
        ]  # fmt: skip
        with serving(command, folder / "log", "ready for connections", signal.SIGKILL, **options):
            yield Server(f"mysql://tester:{PASSWORD}@{host}:{port}/shop")
