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


@contextmanager
def mosquitto(folder, port=None):
    port = port or free_port()
    subprocess.run(["mosquitto_passwd", "-c", "-b", folder / "users", "tester", PASSWORD], check=True)
    (folder / "conf").write_text(
        f"listener {port} 127.0.0.1\npassword_file {folder}/users\nuser {getpass.getuser()}\nmax_queued_messages 0\n"
    )
    with serving([program("mosquitto"), "-c", folder / "conf"], folder / "log", " running"):
        yield port


@contextmanager
def snmpd(folder, values):
    """`values` has a type and a value for each OID below PRIVATE."""
    host = f"127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
    lines = [
        f"rocommunity {PASSWORD} 127.0.0.1",
        f"createUser tester SHA-256 {PASSWORD} AES {PASSWORD}",
        "rouser tester priv",
    ]
    lines += ["sysName router", *(f"override .{PRIVATE}.{oid} {value}" for oid, value in values.items())]
    (folder / "conf").write_text("\n".join(lines) + "\n")
    command = [program("snmpd"), "-f", "-Lo", "-C", "-c", folder / "conf", "-I", "-smux", f"udp:{host}"]
    environment = os.environ | {"SNMP_PERSISTENT_DIR": str(folder), "MIBS": ""}
    with serving(command, folder / "log", "NET-SNMP version", env=environment):
        yield host
