import json
import socket
from contextlib import closing

import pytest

from broker_runtime.builtin.brokers.snmp import SnmpBroker
from broker_runtime.errors import RunError
from composer.testing.conformance import BrokerConformance
from tests.broker_runtime.builtin.net.servers import PASSWORD, PRIVATE, program, snmpd
from tests.broker_runtime.builtin.sinks.support import make, read_all, take
from tests.support import free_port

NAME = {"name": "1.3.6.1.2.1.1.5.0"}
V3 = {"user": "tester", "auth": "sha256", "auth_password": PASSWORD, "privacy_password": PASSWORD}


@pytest.fixture(scope="module", autouse=True)
def host(require, tmp_path_factory):
    require(program("snmpd"), "snmpd")
    values = {"1.1": "integer 10", "1.2": "integer 20", "2.2": "octet_str 0x4142", "3.0": "object_id .1.3.6"}
    with snmpd(tmp_path_factory.mktemp("snmpd"), values) as host:
        yield host


class TestConformance(BrokerConformance):
    plugin = SnmpBroker
    count = 60

    def source(self, rows):
        values = {f"1.{row['id']}": f"integer {row['id']}" for row in rows}
        values |= {f"2.{row['id']}": f"octet_str {json.dumps(row['name'], ensure_ascii=False)}" for row in rows}
        host = self._open.enter_context(snmpd(self.folder, values))
        return {
            "host": host,
            "community": PASSWORD,
            "walk": {"id": f"{PRIVATE}.1", "name": f"{PRIVATE}.2"},
            "poll": 600,
        }


@pytest.mark.parametrize("login", [{"community": PASSWORD}, V3], ids=["v2c", "v3"])
def test_get_and_walk(host, login):
    get = NAME | {"kind": f".{PRIVATE}.3.0", "absent": f"{PRIVATE}.9.0"}
    walk = {"speed": f"{PRIVATE}.1", "mac": f"{PRIVATE}.2"}
    rows = read_all("snmp", {"host": host, "get": get, "walk": walk, "binary": ["mac"], **login})
    common = {"host": host, "time": rows[0]["time"], "name": "router", "kind": "1.3.6", "absent": None}
    assert rows == [
        common | {"index": "1", "speed": 10, "mac": None},
        common | {"index": "2", "speed": 20, "mac": b"AB"},
    ]


@pytest.mark.parametrize("privacy", ["aes256", "aes256-cisco"])
def test_both_kinds_of_aes_256(host, privacy):
    login = V3 | {"user": privacy, "auth": "sha", "privacy": privacy}
    assert read_all("snmp", {"host": host, "get": NAME, **login})[0]["name"] == "router"


def test_the_agents_own_interface_table(host):
    walk = {"name": "1.3.6.1.2.1.2.2.1.2", "octets": "1.3.6.1.2.1.31.1.1.1.6"}
    loopback = read_all("snmp", {"host": host, "community": PASSWORD, "walk": walk})[0]
    assert loopback["name"] == "lo" and isinstance(loopback["octets"], int)


def test_a_silent_device_is_set_aside_while_the_others_are_polled(host):
    silent = f"127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
    settings = {"host": [host, silent], "community": PASSWORD, "get": NAME, "poll": 0.01, "timeout": 1}
    with closing(make("broker", "snmp", settings)) as broker:
        packets, rejected, _ = take(broker.read(None), 2)
    assert [row["name"] for row in packets] == ["router"] and [each.where for each in rejected] == [silent]


@pytest.mark.parametrize("login", [{"community": "not-the-word"}, V3 | {"auth_password": "not-the-word"}])
def test_wrong_credentials_fail_without_being_shown(host, login):
    with pytest.raises(RunError, match="the credentials") as failure:
        read_all("snmp", {"host": host, "get": NAME, "timeout": 0.1, **login})
    assert "not-the-word" not in str(failure.value)
