"""mosquitto and snmpd from Debian's packages, on loopback."""

import getpass
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

from tests.broker_runtime.builtin.sinks.support import serving
from tests.support import free_port

PASSWORD = "s3cret-word"
PRIVATE = "1.3.6.1.4.1.8072.9999"  # Net-SNMP's range for experiments


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")


def certify(folder, name):
    """Returns the files of a certificate for 127.0.0.1 that is its own authority, and of its key."""
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    return str(cert), str(key)


@contextmanager
def mosquitto(folder, port=None, more=()):
    port = port or free_port()
    subprocess.run(["mosquitto_passwd", "-c", "-b", folder / "users", "tester", PASSWORD], check=True)
    lines = [f"password_file {folder}/users", f"user {getpass.getuser()}", "max_queued_messages 0"]
    (folder / "conf").write_text("\n".join([*lines, f"listener {port} 127.0.0.1", *more, ""]))
    with serving([program("mosquitto"), "-c", folder / "conf"], folder / "log", " running"):
        yield port


@contextmanager
def snmpd(folder, values):
    """`values` has a type and a value for each OID below PRIVATE."""
    host = f"127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
    lines = [
        f"rocommunity {PASSWORD} 127.0.0.1",
        f"createUser tester SHA-256 {PASSWORD} AES {PASSWORD}",
        f"createUser aes256 SHA {PASSWORD} AES-256 {PASSWORD}",
        f"createUser aes256-cisco SHA {PASSWORD} AES-256-C {PASSWORD}",
        *(f"rouser {user} priv" for user in ("tester", "aes256", "aes256-cisco")),
    ]
    lines += ["sysName router", *(f"override .{PRIVATE}.{oid} {value}" for oid, value in values.items())]
    (folder / "conf").write_text("\n".join(lines) + "\n")
    command = [program("snmpd"), "-f", "-Lo", "-C", "-c", folder / "conf", "-I", "-smux", f"udp:{host}"]
    environment = os.environ | {"SNMP_PERSISTENT_DIR": str(folder), "MIBS": ""}
    with serving(command, folder / "log", "NET-SNMP version", env=environment):
        yield host
