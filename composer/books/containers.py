"""What every target with containers needs to know of a book. Each solution is described as it is when alone."""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import msgspec

from broker_runtime.books.programme import Application
from broker_runtime.data.blueprint import CONNECTOR, Blueprint
from broker_runtime.system.variables import REFERENCE
from broker_runtime.system.wording import quoted
from composer.books.model import Book
from composer.build.images.layout import COMPONENT, PYTHON
from composer.check.plan import Part, Plan
from composer.deploy import names
from composer.deploy.deployment import Deployment, describe
from composer.deploy.models import models_of
from composer.errors import InvalidSolution, UsageError
from composer.generated import NOTICE

KEEPER = "keeper"  # the book's own image: gates, commands that name no image, and every solution's connector
FOLDER = "/work"  # the book's folder, where a command runs
OPENING, CLOSING = "book opening", "book closing"  # no application's name holds a space
_LABEL = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,57}[A-Za-z0-9])?")


def role(*words: str) -> list[str]:
    return [PYTHON, "-P", "-m", "broker_runtime.books", *words]


def follower(application: Application) -> list[str]:
    return role("follow", application.name, PYTHON, f"/{COMPONENT}/wrapper.py")


def image_key(application: str, component: str) -> str:
    return f"{application}.{component}"


def own_plan(book: Book) -> Plan:
    """The book as a solution of no components, which is how builds and targets know its name and its folders."""
    parts = {image_key(name, part.name): part for name, plan in book.plans.items() for part in plan.parts.values()}
    blueprint = Blueprint(name=book.programme.name, nodes=[], connections=[])
    return Plan(book.file, blueprint, parts or {KEEPER: Part(KEEPER)})


def respelled(text: str, variable: Callable[[str, str | None], str]) -> str:
    """For an engine that fills in variables itself, and takes $$ for a dollar sign."""
    pieces, end = [], 0
    for found in REFERENCE.finditer(text):
        spelled = variable(found["name"], found["default"]) if found["name"] else "$${"
        pieces += [text[end : found.start()].replace("$", "$$"), spelled]
        end = found.end()
    return "".join((*pieces, text[end:].replace("$", "$$")))


def node_labels(application: Application, prefix: str = "composer/") -> dict[str, str]:
    """What a cluster's node must have to run it."""
    cluster = {f"{prefix}cluster": application.cluster} if application.cluster else {}
    return cluster | {f"{prefix}tag-{tag}": "true" for tag in application.tags}


def check_placement(book: Book) -> None:
    for application in book.applications:
        for key, values in (("cluster", [application.cluster]), ("shiva_runner_tags", application.tags)):
            for value in (it for it in values if it and not _LABEL.fullmatch(it)):
                mend = "Use letters, digits, dots, - and _."
                book.refuse(application, key, f"{quoted(value)} cannot be a label of a node. {mend}")


def refuse_if_any(book: Book) -> None:
    if book.report.mistakes:
        raise InvalidSolution(book.report.mistakes)


@dataclass(frozen=True)
class Containers:
    book: Book
    keeper_image: str
    programme: bytes
    hosts: dict[str, str]  # by application, "APPLICATION gate", OPENING and CLOSING
    solutions: dict[str, Deployment]  # by application

    @property
    def name(self) -> str:
        return names.solution_name(self.book.programme.name)

    @property
    def revision(self) -> str:
        revisions = "".join(deployment.revision for deployment in self.solutions.values())
        return hashlib.sha256(self.programme + revisions.encode()).hexdigest()[:12]


def describe_book(
    book: Book, images: Mapping[str, str], host: Callable[[str], str] = str, evictable: bool = False
) -> Containers:
    wanted = [OPENING, CLOSING, *(name for it in book.applications for name in (it.name, f"{it.name} gate"))]
    for name, plan in book.plans.items():
        if found := models_of(plan.blueprint):
            raise UsageError(
                f'{name}: a book starts no model. Start that of {found[0].node.name}, and give its "address".'
            )
        wanted += [f"{name}/{plain}" for plain in names.service_names(plan.blueprint).values()]
    hosts = {name: host(legal) for name, legal in names.legal_names(wanted).items()}

    def solution(name: str, plan: Plan) -> Deployment:
        own = {CONNECTOR: images[KEEPER]} | {part: images[image_key(name, part)] for part in plan.parts}
        return describe(plan, own, lambda plain: hosts[name if plain == CONNECTOR else f"{name}/{plain}"], evictable)

    programme = msgspec.json.format(msgspec.json.encode({"notice": NOTICE} | msgspec.to_builtins(book.programme)))
    solutions = {name: solution(name, plan) for name, plan in book.plans.items()}
    return Containers(book, images[KEEPER], programme + b"\n", hosts, solutions)
