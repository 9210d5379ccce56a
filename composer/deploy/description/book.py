"""A book or a channel as services. Each solution is described as it is when alone, and then put under a keeper.

Targets differ in what they can order by themselves, so there are three arrangements:

    Compose      opening -> first -> first's gate -> second -> second's gate -> closing
    Kubernetes   a pod for each application, in which the opening and a gate come first
    Swarm        a channel's applications side by side
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import count

import msgspec

from broker_runtime.books.programme import LEDGER, PROGRAMME, RESUME, Application
from broker_runtime.data.blueprint import CONNECTOR, GRPC_PORT
from broker_runtime.engine.placement import Placement
from composer.build.books import KEEPER, folder_of, image_key
from composer.build.images.layout import COMPONENT, PYTHON
from composer.check.book_plan import BookPlan
from composer.deploy import names
from composer.deploy.description.book_limits import cron_of
from composer.deploy.description.service import (
    NEVER,
    Config,
    Data,
    Deployment,
    Restart,
    Scratch,
    Service,
    Stored,
    Target,
    Volume,
    revision_of,
)
from composer.deploy.description.solution import describe_solution, private_paths
from composer.deploy.variables import variables_in
from composer.generated import NOTICE

FOLDER = "/work"  # the book's folder, where a command runs
OPENING, CLOSING = "book opening", "book closing"  # no application's name holds a space


def describe_book(book: BookPlan, images: Mapping[str, str], target: Target, host: Callable[[str], str]) -> Deployment:
    parts = _Parts(book, images, target, host)
    arranged = {"compose": _chained, "kubernetes": _in_pods, "swarm": _side_by_side}[target]
    return Deployment(
        name=names.solution_name(book.name),
        kind=book.programme.kind,
        identity=names.solution_id(book.file),
        root=book.root,
        services=tuple(arranged(book, parts)),
        shell_image=images[KEEPER],
        private=private_paths(book.root, book.home, *(plan.home for plan in book.plans.values())),
    )


def _chained(book: BookPlan, parts: "_Parts") -> Iterator[Service]:
    """The opening forgets the last start's verdicts, a keeper stores this start's, and a gate exits with it."""
    is_book = book.programme.kind == "book"
    opening = parts.opening()
    # The opening tells whether a success still holds, by the variables and the outputs of every application.
    compared = {name: False for it in book.applications for name in it.variables if is_book}
    opening = replace(opening, variables={**compared, **opening.variables, RESUME: False})
    yield parts.seeing_outputs(opening) if is_book else opening
    for application in book.applications:
        after = tuple(parts.hosts[f"{name} gate"] for name in application.after) or (opening.name,)
        restart = Restart(always=not is_book, limit=application.retries if is_book and application.image else None)
        yield from (replace(it, after=after, restart=restart) for it in parts.kept(application, "keep"))
        if is_book:
            gate = parts.helper(f"{application.name} gate", "gate", application.name)
            yield replace(parts.seeing_outputs(gate), after=(parts.hosts[application.name],))
    if is_book:
        gates = tuple(parts.hosts[f"{it.name} gate"] for it in book.applications)
        yield replace(parts.helper(CLOSING, "close"), after=gates)


def _in_pods(book: BookPlan, parts: "_Parts") -> Iterator[Service]:
    for application in book.applications:
        schedule = cron_of(application)
        # A keeper also minds a schedule that a CronJob cannot, and does its own retries and timeout.
        endless = book.programme.kind == "channel" and not schedule
        main, *members = _on_one_loopback(parts.kept(application, "keep" if endless else "once"))
        yield replace(
            main,
            preparations=tuple(_preparations(book, parts, application)),
            sidecars=tuple(replace(it, name=f"member-{number}") for number, it in enumerate(members, 1)),
            node_labels=_node_labels(application),
            endless=endless,
            restart=Restart(limit=application.retries if application.image else 0),
            schedule=schedule,
            timeout=application.timeout if application.image else None,
        )


def _side_by_side(book: BookPlan, parts: "_Parts") -> Iterator[Service]:
    """Swarm itself starts a solution again, so that needs no keeper. Its members exit with 0 after a failure too."""
    for application in book.applications:
        restart = Restart(always=True, delay=application.backoff)
        for service in parts.solutions.get(application.name) or parts.kept(application, "keep"):
            yield replace(service, restart=restart, node_labels=_node_labels(application))


def _preparations(book: BookPlan, parts: "_Parts", application: Application) -> Iterator[Service]:
    if book.programme.topics or book.programme.folders:
        yield replace(parts.opening(), name="opening")
    if earlier := tuple(parts.hosts[name] for name in application.after):
        gate = parts.helper(f"{application.name} gate", "await_jobs", parts.revision, *earlier)
        yield replace(gate, name="gate", after=earlier)
    compared = [it for it in book.programme.upstream(application.name) if it.variables]
    if compared and book.programme.kind == "book":
        others = (it.name for it in compared if it is not application)
        yield parts.comparing_values(
            application.name, *others, variables=[name for it in compared for name in it.variables]
        )


def _on_one_loopback(services: list[Service]) -> list[Service]:
    """The connector comes first."""
    if not services[0].is_connector:
        return services
    published = {port for service in services for port in service.ports}
    free = (f"localhost:{port}" for port in count(GRPC_PORT) if port not in published)
    addresses = [next(free) for _ in services]
    placed = (Placement(listen=own, address=own, connector=addresses[0]).environment() for own in addresses)
    return [replace(it, environment={**it.environment, **own}) for it, own in zip(services, placed, strict=True)]


def _node_labels(application: Application) -> dict[str, str]:
    cluster = {"cluster": application.cluster} if application.cluster else {}
    return cluster | {f"tag-{tag}": "true" for tag in application.tags}


def _role(*words: str) -> tuple[str, ...]:
    return (PYTHON, "-P", "-m", "broker_runtime.books", *words)


class _Parts:
    """The services that every arrangement is made of."""

    def __init__(self, book: BookPlan, images: Mapping[str, str], target: Target, host: Callable[[str], str]) -> None:
        self._book, self._images, self._target = book, images, target
        wanted = [OPENING, CLOSING, *(name for it in book.applications for name in (it.name, f"{it.name} gate"))]
        for name, plan in book.plans.items():
            wanted += [f"{name}/{plain}" for plain in names.service_names(plan.blueprint).values()]
        self.hosts = {name: host(legal) for name, legal in names.legal_names(wanted).items()}
        self.solutions = {it.name: self._solution(it) for it in book.applications if it.solution}

        programme = msgspec.json.encode({"notice": NOTICE} | msgspec.to_builtins(book.programme))
        self._programme = Config("programme", PROGRAMME, msgspec.json.format(programme) + b"\n", "build/programme.json")
        self._folder = Data(book.root, ".", FOLDER, writable=True)
        self.revision = revision_of(
            [self._programme, *(it for own in self.solutions.values() for it in own[0].volumes)]
        )

    def helper(self, name: str, *role: str) -> Service:
        """One short step, in the keeper's image."""
        return Service(
            name=self.hosts[name],
            application=name,
            revision=self.revision,
            image=self._images[KEEPER],
            command=_role(*role),
            volumes=self._keepers_volumes(),
            restart=NEVER,
        )

    def opening(self) -> Service:
        opening = replace(self.helper(OPENING, "open"), variables=variables_in(self._book.programme.topics))
        return self._in_the_books_folder(opening) if self._book.programme.folders else opening

    def seeing_outputs(self, service: Service) -> Service:
        programme = self._book.programme
        outside = (Data(self._book.root, source, target, writable=True) for source, target in programme.outside.items())
        if not (programme.folders or any(it.outputs for it in self._book.applications)):
            return service
        return self._in_the_books_folder(replace(service, volumes=(*service.volumes, *outside)))

    def comparing_values(self, *applications: str, variables: list[str]) -> Service:
        """The one step on a cluster whose ledger lasts."""
        return replace(
            self.helper(OPENING, "check_values", *applications),
            name="values",
            variables=dict.fromkeys(variables, False),
            volumes=(self._programme, Stored("state", LEDGER, self._book.ledger.folder)),
        )

    def kept(self, application: Application, role: str) -> list[Service]:
        """Its keeper in that role, or its own image; and then a solution's members."""
        if application.image:
            return [self._in_own_image(application)]
        if not application.solution:
            keeper = replace(self.helper(application.name, role, application.name), variables=variables_in(application))
            return [self._in_the_books_folder(keeper)]
        connector, *members = self.solutions[application.name]
        follow = _role("follow", application.name, PYTHON, f"/{COMPONENT}/wrapper.py")
        return [
            self._under_keeper(connector, _role(role, application.name)),
            *(self._under_keeper(it, follow) for it in members),
        ]

    def _under_keeper(self, service: Service, command: tuple[str, ...]) -> Service:
        """Nothing listens between two runs."""
        volumes = (*service.volumes, *self._keepers_volumes(writes=service.is_connector))
        return replace(service, revision=self.revision, command=command, volumes=volumes, listens=None)

    def _in_own_image(self, application: Application) -> Service:
        return Service(
            name=self.hosts[application.name],
            application=application.name,
            revision=self.revision,
            image=application.image,
            origin="command",
            command=tuple(application.command),
            working_dir=FOLDER,
            environment=application.env,
            volumes=(self._folder,),
        )

    def _in_the_books_folder(self, service: Service) -> Service:
        return replace(service, working_dir=FOLDER, volumes=tuple(dict.fromkeys((self._folder, *service.volumes))))

    def _keepers_volumes(self, writes: bool = True) -> tuple[Volume, ...]:
        """A cluster has verdicts of its own, so there the ledger only joins a keeper to its members."""
        if self._target == "compose":
            return self._programme, Stored("ledger", LEDGER, self._book.ledger.folder, writes)
        return self._programme, Scratch("ledger", LEDGER)

    def _solution(self, application: Application) -> list[Service]:
        name, plan = application.name, self._book.plans[application.name]
        images = {CONNECTOR: self._images[KEEPER]} | {
            it.name: self._images[image_key(name, it.name)] for it in plan.blueprint.leads
        }

        def host(plain: str) -> str:
            return self.hosts[name if plain == CONNECTOR else f"{name}/{plain}"]

        alone = describe_solution(plan, images, host, self._target == "swarm", self._target != "kubernetes")
        return [
            replace(service, application=name, volumes=tuple(self._owned(it, application) for it in service.volumes))
            for service in alone.services
        ]

    def _owned(self, volume: Volume, application: Application) -> Volume:
        """Kept apart from that of any other application."""
        if isinstance(volume, Data | Scratch):
            return volume
        if isinstance(volume, Config):
            volume = replace(volume, file=f"{folder_of(application.name)}/{volume.file}")
        if isinstance(volume, Stored) and volume.name == "dead-letters":
            volume = replace(volume, folder=self._book.root.resolve() / application.dead_letters)
        return replace(volume, owner=self.hosts[application.name])
