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
DRIVERS = {"postgresql": ["psycopg[binary]>=3.2"], "mysql": ["pymysql[rsa]>=1.1.1"], "sqlite": []}
SCHEME = re.compile(r"(?:jdbc:)?(\w+)(?:\+\w+)?:", re.IGNORECASE)
SQLITE = re.compile(r"(jdbc:sqlite:|sqlite(?:\+\w+)?:///)(.+)", re.IGNORECASE)
# Lenient about the password, in which people leave @, / and # as they are.
SERVER = re.compile(
    r"//(?:(?P<user>[^:/?]*)(?::(?!\d+/\w*\?)(?P<password>.*))?@)?(?P<host>\[[^]]+\]|[^:/?@]*)(?::(?P<port>\d+))?"
    r"(?:/(?P<database>[^?]*))?(?:\?(?P<options>.*))?"
)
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
    host: str = ""
    port: int | None = None
    user: str = ""
    password: str = field(default="", repr=False)
    options: dict[str, str] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        if self.dialect == "sqlite":
            return self.database
        return f"{self.dialect}://{self.host}{f':{self.port}' if self.port else ''}/{self.database}"


def dialect_of(url: str) -> Dialect | None:
    scheme = SCHEME.match(url)
    return DIALECTS.get(scheme[1].lower()) if scheme else None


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
    if not dialect or dialect == "sqlite" or not found:
        raise RunError(f'"url" is not the URL of a database that Composer knows. Write {FORMS}.')
    options = dict(parse_qsl(found["options"] or ""))
    user, password = options.pop("user", ""), options.pop("password", "")
    return Address(
        dialect,
        unquote(found["database"] or ""),
        unquote(found["host"].strip("[]")),
        int(found["port"]) if found["port"] else None,
        settings.user or unquote(found["user"] or "") or user,
        settings.password or unquote(found["password"] or "") or password,
        options,
    )
