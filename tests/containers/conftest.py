"""Fixtures for tests that run containers. `containers` builds `project` on the host base, and cleans up after it."""

import os
import shutil
import signal
from contextlib import suppress

import docker
import pytest
import yaml
from testcontainers.compose import DockerCompose

from composer.deploy.names import solution_id
from tests.composer.build.images.support import HOST_BASE, locked_registry, registry, run  # noqa: F401
from tests.support import wait_until


class Containers:
    """A member is named as in the blueprint: "grade", "grade.1" or "connector"."""

    def __init__(self, project, engine):
        self.project, self.engine = project, engine
        self.stack = DockerCompose(project.root, wait=False)
        self.solution_id = solution_id(project.root / "solution.json")

    def build(self, *options, **more):
        return self.project.compose("build", "solution.json", *HOST_BASE, *options, **more)

    def compose_up(self, *options, **more):
        """Composer's own `up`."""
        return self.project.compose("up", "solution.json", *HOST_BASE, *options, **more)

    def docker_compose(self, *arguments, program=("docker", "compose"), **options):
        return run(*program, *arguments, cwd=self.project.root, timeout=240, **options)

    def start(self):
        self.stack.start()

    def wait(self):
        """Until all have exited for good; then their exit statuses, by member."""
        wait_until(lambda: all(it.status == "exited" for it in self.all().values()), "the containers to exit", 240)
        return {member: container.attrs["State"]["ExitCode"] for member, container in self.all().items()}

    def all(self):
        labels = {"label": f"composer.solution={self.solution_id}"}
        found = self.engine.containers.list(all=True, filters=labels, ignore_removed=True)
        return {container.labels["composer.member"]: container for container in reversed(found)}

    def __getitem__(self, member):
        return self.all()[member]

    def crash(self, member):
        """`docker kill` would count as a stop, which no restart follows."""
        pid = wait_until(lambda: self[member].attrs["State"]["Pid"], f"{member} to run")
        os.kill(pid, signal.SIGKILL)

    def logs(self):
        return "".join(self.stack.get_logs())

    def images(self):
        services = yaml.safe_load((self.project.root / "docker-compose.yml").read_text())["services"].values()
        return {service["labels"]["composer.member"]: service["image"] for service in services}

    def remove(self):
        file = self.project.root / "docker-compose.yml"
        names = set(self.images().values()) if file.exists() else set()
        found = self.engine.containers.list(all=True, filters={"label": f"composer.solution={self.solution_id}"})
        networks = {name for it in found for name in it.attrs["NetworkSettings"]["Networks"]}
        for container in found:
            container.remove(force=True)
        for network in self.engine.networks.list(
            names=[self.solution_id, *(f"^{it}$" for it in networks if "_" in it)]
        ):
            with suppress(docker.errors.APIError):  # a stack's own goes with the stack
                network.remove()
        built = self.engine.images.list(f"localhost/*-{self.solution_id}/*")
        names |= {name for image in built for name in image.tags if self.solution_id in name}
        run("docker", "rmi", *names, check=False)


@pytest.fixture(scope="session")
def engine(require):
    require(
        shutil.which("docker") and not run("timeout", "60", "docker", "info", check=False).returncode,
        "a Docker engine that answers",
    )
    require(not run("docker", "compose", "version", check=False).returncode, "Docker Compose 2")
    return docker.from_env(timeout=240)


@pytest.fixture
def containers(project, engine):
    made = Containers(project, engine)
    yield made
    made.remove()
    # This gives up the folder's name, so that the next test in one like it has plain service names too.
    (project.root / "docker-compose.yml").unlink(missing_ok=True)
