"""Where a database is, from a SQLAlchemy or JDBC URL."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Literal
from urllib.parse import parse_qsl, unquote

from msgspec import Meta

from broker_runtime.api.plugin import Located, Settings
from broker_runtime.builtin.net.retries import RetryFor
from broker_runtime.errors import RunError
from broker_runtime.units import Duration

Dialect = Literal["postgresql", "mysql", "sqlite"]

DIALECTS: dict[str, Dialect] = {
    "postgresql": "postgresql", "postgres": "postgresql", "mysql": "mysql", "mariadb": "mysql", "sqlite": "sqlite",
}  # fmt: skip
DRIVERS = {"postgresql": ["psycopg[binary]>=3.2.1"], "mysql": ["pymysql[rsa]>=1.2"], "sqlite": []}
SCHEME = re.compile(r"(?:jdbc:)?(\w+)(?:\+\w+)?:", re.IGNORECASE)
SQLITE = re.compile(r"(jdbc:sqlite:|sqlite(?:\+\w+)?:///)(.+)", re.IGNORECASE)
# Lenient about the password, in which people leave @, / and # as they are.
SERVER = re.compile(
    r"//(?:(?P<user>[^:/?]*)(?::(?!\d+/\w*\?)(?P<password>.*))?@)?(?P<servers>[^/?@]*)"
    r"(?:/(?P<database>[^?]*))?(?:\?(?P<options>.*))?"
)
HOST = re.compile(r"(\[[^]]+\]|[^:]*)(?::(\d+))?")
PORTS = {"postgresql": 5432, "mysql": 3306}
PLACING = re.compile(r"^(host(addr)?|port|dbname|service|options)$|schema|unix.?socket", re.IGNORECASE)
FORMS = "postgresql://USER:PASSWORD@HOST/DATABASE, mysql://USER:PASSWORD@HOST/DATABASE or sqlite:///FILE"


class DatabaseSettings(Settings, kw_only=True, frozen=True):
    url: Annotated[str, Meta(description="The database, as a SQLAlchemy or JDBC URL.")]
    user: Annotated[str, Meta(description="The user, where the URL has none.")] = ""
    password: Annotated[str, Meta(description="The password, where the URL has none. Give it as a ${VARIABLE}.")] = ""
    retry_for: RetryFor = Duration.default(30)

    def __post_init__(self) -> None:
        if "${" not in self.url:
            try:
                address_of(self)
            except RunError as error:
                raise ValueError(str(error)) from None


@dataclass(frozen=True)
class Address:
    dialect: Dialect
    database: str
    servers: tuple[tuple[str, int | None], ...] = (("", None),)  # hosts and ports, to try in turn
    user: str = ""
    password: str = field(default="", repr=False)
    options: dict[str, str] = field(default_factory=dict, repr=False)
    scheme: str = ""

    @property
    def host(self) -> str:
        return self.servers[0][0]

    @property
    def port(self) -> int | None:
        return self.servers[0][1]

    @property
    def place(self) -> tuple[object, ...]:
        """Which data it leads to, whoever logs in and however."""
        options = {key: value for key, value in self.options.items() if PLACING.search(key)}
        servers = sorted((host.lower(), port or PORTS.get(self.dialect)) for host, port in self.servers)
        return self.dialect, servers, self.database, options

    def __str__(self) -> str:
        if self.dialect == "sqlite":
            return self.database
        return f"{self.dialect}://{self.host}{f':{self.port}' if self.port else ''}/{self.database}"


def dialect_of(url: str) -> Dialect | None:
    return DIALECTS.get(_scheme_of(url))


def _scheme_of(url: str) -> str:
    scheme = SCHEME.match(url)
    return scheme[1].lower() if scheme else ""


def drivers_for(url: str) -> list[str]:
    """All of them, where a variable hides the dialect."""
    dialect = dialect_of(url)
    return DRIVERS[dialect] if dialect else [driver for drivers in DRIVERS.values() for driver in drivers]


def sqlite_file(url: str) -> Located | None:
    found = SQLITE.fullmatch(url)
    return Located(found[2], prefix=found[1]) if found else None


def address_of(settings: DatabaseSettings) -> Address:
    if file := sqlite_file(settings.url):
        return Address("sqlite", file.path)
    dialect = dialect_of(settings.url)
    found = SERVER.fullmatch(SCHEME.sub("", settings.url, count=1))
    hosts = list(map(HOST.fullmatch, found["servers"].split(","))) if found else []
    if not dialect or dialect == "sqlite" or not found or None in hosts:
        raise RunError(f'"url" is not the URL of a database that Composer knows. Write {FORMS}.')
    options = dict(parse_qsl(found["options"] or ""))
    user, password = options.pop("user", ""), options.pop("password", "")
    return Address(
        dialect,
        unquote(found["database"] or ""),
        tuple((unquote(host[1].strip("[]")), int(host[2]) if host[2] else None) for host in hosts if host),
        settings.user or unquote(found["user"] or "") or user,
        settings.password or unquote(found["password"] or "") or password,
        options,
        _scheme_of(settings.url),
    )
