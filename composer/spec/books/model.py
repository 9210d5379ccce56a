"""A book or a channel, as its author stated it."""

from dataclasses import dataclass, field
from pathlib import Path

from broker_runtime.books.ledger import ApplicationLedger
from broker_runtime.books.programme import Application, Programme
from composer.folders import home_of
from composer.spec.books.keys import ApplicationKeys
from composer.spec.document import Location
from composer.spec.keys import KubernetesKeys
from composer.spec.report import Report


@dataclass(frozen=True)
class Stated:
    """Where the file speaks of an application, and how."""

    keys: ApplicationKeys
    at: Location


@dataclass
class Book:
    file: Path  # absolute
    programme: Programme
    stated: dict[str, Stated]
    report: Report
    foreign: set[str] = field(default_factory=set)  # applications that only Punch can run
    kubernetes: KubernetesKeys = field(default_factory=KubernetesKeys)

    @property
    def name(self) -> str:
        return self.programme.name

    @property
    def root(self) -> Path:
        return self.file.parent

    @property
    def home(self) -> Path:
        return home_of(self.file)

    @property
    def applications(self) -> list[Application]:
        return list(self.programme.applications.values())

    @property
    def ledger(self) -> ApplicationLedger:
        return ApplicationLedger(self.home / "applications")

    def refuse(self, application: Application, key: str, message: str) -> None:
        self.report.refuse(self.stated[application.name].at / key, message)
