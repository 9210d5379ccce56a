"""All that is known of a book or a channel while it runs. As in a blueprint, `${NAME}` stays unfilled."""

from typing import Literal

from msgspec import Struct

FORMAT_VERSION = 1
PROGRAMME = "/composer/programme.json"  # in a container
LEDGER = "/composer/applications"  # likewise
RESUME = "COMPOSER_RESUME"

Kind = Literal["book", "channel"]
File = tuple[str, str]  # a folder or a file, from the book's folder, and a path in it


class Criteria(Struct, frozen=True, omit_defaults=True):
    """Met as soon as any one of them is."""

    acks: int | None = None
    fails: int | None = None
    inactive: float | None = None


class Timetable(Struct, frozen=True):
    expression: str
    quartz: bool = False
    timezone: str = "UTC"


class Application(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    solution: str = ""  # from the book's folder
    endless: bool = False  # of a solution
    dead_letters: str = ""  # a solution's folder of them, from the book's folder
    command: list[str] = []
    image: str = ""
    env: dict[str, str] = {}

    after: list[str] = []
    timetable: Timetable | None = None
    timeout: float | None = None
    retries: int = 0
    backoff: float = 1.0
    allow_dead_letters: bool = False
    success: Criteria | None = None
    failure: Criteria | None = None
    fingerprint: str = ""  # changes with what it runs
    variables: list[str] = []  # those of a solution too
    outputs: list[File] = []  # of a solution

    cluster: str = ""
    tags: list[str] = []


class Topic(Struct, frozen=True):
    name: str
    servers: str
    partitions: int = 1
    replication_factor: int = 1
    config: dict[str, str] = {}


class Programme(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    name: str
    kind: Kind
    applications: dict[str, Application]  # each comes later than those that it waits for
    topics: list[Topic] = []
    folders: list[str] = []
    outside: dict[str, str] = {}  # where containers find the outputs that may not lie in the book's folder
    check_every: float = 0.25  # seconds between two looks at an exit condition
    command_grace: float = 10.0  # seconds from SIGTERM to SIGKILL

    def upstream(self, name: str) -> list[Application]:
        """It, and all that it waits for."""
        found = {name}
        for application in reversed(self.applications.values()):
            if application.name in found:
                found.update(application.after)
        return [it for it in self.applications.values() if it.name in found]

    def downstream(self, names: set[str]) -> set[str]:
        """These, and all that wait for any of them."""
        found = set(names)
        for application in self.applications.values():
            if not found.isdisjoint(application.after):
                found.add(application.name)
        return found
