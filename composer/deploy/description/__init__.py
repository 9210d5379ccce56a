"""From a checked solution or book to the services that run it."""

from collections.abc import Callable, Mapping

from composer.check.book_plan import BookPlan
from composer.check.plan import Plan
from composer.deploy.description.service import Deployment, Target
from composer.deploy.description.solution import describe_solution, ending_with_its_verdict
from composer.deploy.description.workloads import as_workloads, with_pod_keys


def describe(
    subject: Plan | BookPlan, images: Mapping[str, str], target: Target, host: Callable[[str], str] = str
) -> Deployment:
    """`host` turns a service's plain name into the one that it has on the target."""
    if isinstance(subject, Plan):
        deployment = describe_solution(subject, images, host, target != "compose", makes_keys=target != "kubernetes")
        if target == "kubernetes":
            return as_workloads(subject, deployment, host)
        return ending_with_its_verdict(deployment) if target == "compose" else deployment
    from composer.deploy.description.book import describe_book

    deployment = describe_book(subject, images, target, host)
    return with_pod_keys(subject, deployment) if target == "kubernetes" else deployment
