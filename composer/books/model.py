"""A book or a channel, as its author stated it and once it is checked."""

from dataclasses import dataclass, field
from pathlib import Path

from broker_runtime.books.ledger import Ledger
from broker_runtime.books.programme import Application, Programme
from composer.books.keys import ApplicationKeys
from composer.check.draft import Report
from composer.check.plan import Plan
from composer.folders import home_of
from composer.spec.document import Location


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
    plans: dict[str, Plan] = field(default_factory=dict)  # by application, once checked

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
    def ledger(self) -> Ledger:
        return Ledger(self.home / "applications")

    def refuse(self, application: Application, key: str, message: str) -> None:
        self.report.refuse(self.stated[application.name].at / key, message)
