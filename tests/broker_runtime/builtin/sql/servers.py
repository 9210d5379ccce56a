"""Database servers on loopback, each in a folder of its own: Debian's, and conda-forge's MySQL and pgvector."""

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
    def __init__(self, url, authority=None):
        self.url = url
        self.authority = authority  # the file with which a client can verify its TLS

    def connect(self):
        return closing(connect(address_of(DatabaseSettings(url=self.url)), writes=True))

    def run(self, *statements):
        with self.connect() as database:
            return [database.run(statement.replace("%", database.PERCENT)) for statement in statements][-1]

    def new_table(self, columns=None):
        name = f"t_{uuid.uuid4().hex[:10]}"
        if columns:
            self.run(f"CREATE TABLE {name} ({columns})")
        return name

    def as_user(self, user):
        return Server(self.url.replace("//tester:", f"//{user}:"))


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")


def postgres_programs():
    return max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)


def mariadb_program():
    return program("mariadbd")


def _folder_on_path(holding):
    """Debian's programs of the same names may come first."""
    return next((Path(folder) for folder in os.get_exec_path() if Path(folder, holding).exists()), None)


def pgvector_programs():
    return _folder_on_path("../share/extension/vector.control")


def mysql_programs():
    return _folder_on_path("ibd2sdi")


@contextmanager
def _folder(owner):
    """No server runs as root."""
    user = owner if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        yield Path(folder), {"user": user, "cwd": folder}


def _certify(folder, host, options):
    key = ["-newkey", "rsa:2048", "-nodes", "-keyout", "key.pem", "-out", "cert.pem"]
    names = ["-subj", "/CN=database", "-addext", f"subjectAltName=IP:{host}"]
    subprocess.run(["openssl", "req", "-x509", *key, *names], check=True, capture_output=True, **options)
    return folder / "cert.pem"


@contextmanager
def postgres(host="127.0.0.1", durable=False, programs=None, tls=False):
    programs, port = programs or postgres_programs(), free_port()
    with _folder("postgres") as (folder, options):
        (folder / "password").write_text(PASSWORD)
        create = [programs / "initdb", "-D", "data", "-U", "tester", "--pwfile=password", "-E", "UTF8", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, **options)
        (folder / "data/pg_hba.conf").write_text("host all all samenet md5\n")
        command = [programs / "postgres", "-D", "data", "-h", host, "-p", str(port), "-k", "", *["-F"] * (not durable)]
        authority = _certify(folder, host, options) if tls else None
        command += ["-l", f"--ssl_cert_file={authority}", f"--ssl_key_file={folder}/key.pem"] * tls
        with serving(command, folder / "log", "ready to accept connections", signal.SIGQUIT, **options):
            yield Server(f"postgresql://tester:{PASSWORD}@{host}:{port}/postgres", authority)


@contextmanager
def pgbouncer(behind):
    """It lends a backend for one transaction at a time, and another one each time."""
    address, port = address_of(DatabaseSettings(url=behind.url)), free_port()
    with _folder("postgres") as (folder, options):
        (folder / "users").write_text(f'"tester" "{PASSWORD}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\npostgres = host={address.host} port={address.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\nserver_round_robin = 1\n"
        )
        with serving([program("pgbouncer"), "pgbouncer.ini"], folder / "log", "process up", signal.SIGKILL, **options):
            yield Server(f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}/postgres")


@contextmanager
def mariadb(host="127.0.0.1", durable=False, tls=False):
    with _folder("mysql") as (folder, options):
        common = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=32M"]
        common += [f"--tmpdir={folder}"]  # a server that starts removes every temporary table there, others' too
        subprocess.run(["mariadb-install-db", *common, "--skip-test-db"], check=True, capture_output=True, **options)
        authority = _certify(folder, host, options) if tls else None
        common += [f"--ssl-cert={authority}", f"--ssl-key={folder}/key.pem"] * tls
        with _serving_shop([mariadb_program(), *common], folder, host, durable, options) as url:
            yield Server(url, authority)


@contextmanager
def mysql(host="127.0.0.1"):
    """With the certificates that MySQL makes for itself, which name no host."""
    with _folder("mysql") as (folder, options):
        command = [mysql_programs() / "mysqld", "--no-defaults", f"--datadir={folder}/data"]
        command += ["--innodb-redo-log-capacity=16M", "--innodb-doublewrite=OFF", "--performance-schema=OFF"]
        command += ["--innodb-flush-method=nosync", f"--tmpdir={folder}"]
        subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True, **options)
        with _serving_shop([*command, "--mysqlx=OFF", "--skip-log-bin"], folder, host, False, options) as url:
            yield Server(url, folder / "data/ca.pem")


@contextmanager
def _serving_shop(command, folder, host, durable, options):
    """The user tester has the rights of an application, and admin has all."""
    port = free_port()
    (folder / "init.sql").write_text(
        "CREATE DATABASE shop CHARACTER SET utf8mb4;\n"
        f"CREATE USER tester IDENTIFIED BY '{PASSWORD}', admin IDENTIFIED BY '{PASSWORD}';\n"
        "GRANT ALL ON shop.* TO tester;\nGRANT ALL ON *.* TO admin;\n"
    )
    command = [
        *command, f"--bind-address={host}", f"--port={port}", f"--socket={folder}/socket",
        f"--init-file={folder}/init.sql", "--skip-name-resolve", f"--innodb-flush-log-at-trx-commit={int(durable)}",
    ]  # fmt: skip
    with serving(command, folder / "log", "ready for connections", signal.SIGKILL, **options):
        yield f"mysql://tester:{PASSWORD}@{host}:{port}/shop"
