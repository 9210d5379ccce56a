"""What a book or a channel may state, and a target cannot do."""

import re

from broker_runtime.books import topics
from broker_runtime.books.programme import Application
from broker_runtime.system.variables import references
from broker_runtime.system.wording import quoted
from composer.check.book_plan import BookPlan
from composer.deploy.description.models import models_of
from composer.deploy.description.service import Cron
from composer.deploy.variables import variables_in
from composer.errors import InvalidSolution, UsageError

_LABEL = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,57}[A-Za-z0-9])?")


def check_limits(book: BookPlan, target: str) -> None:
    if target == "local":
        return
    if target == "graphene":
        raise UsageError("graphene has no books or channels. Export each solution by itself.")
    if target == "swarm":
        _check_whole_on_swarm(book)
    check = {"compose": _check_on_compose, "kubernetes": _check_on_kubernetes, "swarm": _check_on_swarm}[target]
    for application in book.applications:
        check(book, application)
        if target != "compose":
            _check_placement(book, application)
    if book.report.mistakes:
        raise InvalidSolution(book.report.mistakes)
    for name, plan in book.plans.items():
        if found := models_of(plan.blueprint):
            raise UsageError(
                f'{name}: a book starts no model. Start that of {found[0].node.name}, and give its "address".'
            )


def cron_of(application: Application) -> Cron | None:
    """Its schedule, if plain cron can say it."""
    if not application.timetable:
        return None
    from broker_runtime.books.schedule import Schedule

    expression = Schedule(application.timetable).as_plain_cron()
    return Cron(expression, application.timetable.timezone) if expression else None


def _timing_keys(book: BookPlan, application: Application) -> list[str]:
    keys = book.stated[application.name].keys
    return [key for key in ("timeout", "schedule", "quartzcron_schedule") if getattr(keys, key)]


def _check_on_compose(book: BookPlan, application: Application) -> None:
    for key in _timing_keys(book, application) if application.image else ():
        mend = 'Remove "image", or use `compose run` or Kubernetes.'
        book.refuse(application, key, f'Docker Compose has no "{key}" for a command in its own image. {mend}')


def _check_on_kubernetes(book: BookPlan, application: Application) -> None:
    def refuse(key: str, what: str) -> None:
        book.refuse(
            application, key, f'For a command in its own image, Kubernetes has no {what}. Remove it or "image".'
        )

    if not application.image:
        return
    if application.timetable and not cron_of(application):
        refuse("quartzcron_schedule" if application.timetable.quartz else "schedule", "schedule beyond plain cron")
    if application.timeout and (application.after or not (application.timetable or book.programme.kind == "book")):
        refuse("timeout", '"timeout" but that of a whole Job, which would count the wait for others')
    if any(default is not None for _, default in references([application.command, application.env])):
        refuse("args", "default of a variable")


def _check_whole_on_swarm(book: BookPlan) -> None:
    if book.programme.kind == "book":
        raise UsageError('Swarm has no "after_success" and no end of a book. Export it to kubernetes, or use Compose.')
    for topic in book.programme.topics:
        if any(variables_in(topic).values()) or topics.addressed([topic]):
            raise UsageError(f"Swarm cannot create the kafka_topic {topic.name} first. Create it, and remove it here.")


def _check_on_swarm(book: BookPlan, application: Application) -> None:
    if application.solution or application.image:
        exits = ["exit"] if application.success or application.failure else []
        for key in (*_timing_keys(book, application), *exits):
            book.refuse(application, key, f'Swarm has "{key}" only for a command with no image. Use kubernetes.')


def _check_placement(book: BookPlan, application: Application) -> None:
    for key, values in (("cluster", [application.cluster]), ("shiva_runner_tags", application.tags)):
        for value in (it for it in values if it and not _LABEL.fullmatch(it)):
            mend = "Use letters, digits, dots, - and _."
            book.refuse(application, key, f"{quoted(value)} cannot be a label of a node. {mend}")
