"""libpq's parameters, from a URL that may be meant for JDBC."""

from typing import Any

from broker_runtime.builtin.sql.address import Address
from broker_runtime.builtin.sql.database import CONNECT_SECONDS

APPLICATION = "composer"
_FROM_JDBC = {
    "ApplicationName": "application_name", "connectTimeout": "connect_timeout", "sslMode": "sslmode",
    "targetServerType": "target_session_attrs", "gssEncMode": "gssencmode", "channelBinding": "channel_binding",
}  # fmt: skip
_SERVER_TYPES = {
    "master": "primary", "secondary": "standby", "slave": "standby", "preferSecondary": "prefer-standby",
    "preferSlave": "prefer-standby", "preferPrimary": "any",
}  # fmt: skip
_OF_OTHER_DRIVERS = ("ssl", "sslfactory", "stringtype", "autosave", "pgbouncer")


def parameters_of(address: Address) -> dict[str, Any]:
    parameters: dict[str, Any] = {
        "host": ",".join(host for host, _ in address.servers),
        "port": ",".join(str(port or "") for _, port in address.servers),
        "dbname": address.database, "user": address.user, "password": address.password,
        "connect_timeout": CONNECT_SECONDS, "client_encoding": "utf8", "application_name": APPLICATION,
        "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 60_000,
    }  # fmt: skip
    if address.options.get("ssl") == "true":
        trusts_anyone = address.options.get("sslfactory", "").endswith("NonValidatingFactory")
        parameters["sslmode"] = "require" if trusts_anyone else "verify-full"
    for name, value in address.options.items():
        if name in _FROM_JDBC:
            parameters[_FROM_JDBC[name]] = _SERVER_TYPES.get(value, value) if name == "targetServerType" else value
        elif not _only_tunes_jdbc(name):
            parameters[name] = value
    return {name: value for name, value in parameters.items() if value}


def schema_of(address: Address) -> str:
    return address.options.get("currentSchema", "")


def _only_tunes_jdbc(name: str) -> bool:
    """Its names are in camel case. One about TLS is left for libpq to refuse, rather than to go unheeded."""
    return name in _OF_OTHER_DRIVERS or (not name.islower() and "ssl" not in name.lower())
