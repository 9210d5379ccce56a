import os
import signal

import pytest

from composer.deploy.names import solution_id
from tests.composer.build.images.support import HOST_BASE
from tests.composer.workflows.books import support
from tests.composer.workflows.books.support import BOOK, CHANNEL, lines, records, states
from tests.containers.conftest import Containers, engine  # noqa: F401
from tests.support import wait_until


class BookContainers(Containers):
    """By the name of the service."""

    def all(self):
        found = self.engine.containers.list(True, filters={"label": f"composer.solution={self.solution_id}"})
        return {it.labels["com.docker.compose.service"].removesuffix(f"-{self.solution_id}"): it for it in found}

    def images(self):
        return {}


@pytest.fixture
def containers_of(project, engine):  # noqa: F811
    made = BookContainers(project, engine)

    def of(file):
        made.solution_id = solution_id(project.root / file)
        return made

    yield of
    made.remove()
    (project.root / "docker-compose.yml").unlink(missing_ok=True)


def test_a_punch_book_under_a_bare_up_where_no_earlier_verdict_counts(project, containers_of):
    support.write_first_and_second(project)
    containers = containers_of(support.write_punch_book(project))
    project.compose("build", BOOK, *HOST_BASE)

    def starts_of_second():
        return {name: it.attrs["State"]["StartedAt"] for name, it in containers.all().items() if "second" in name}

    containers.docker_compose("up")
    assert b"a_book_topic is not created" in containers["book-opening"].logs()
    assert project.jsonl("out/n.jsonl") == [{"n": 0}, {"n": 1}, {"n": 2}]
    assert records(project)["first"].ended <= records(project)["second"].started

    project.write("trouble/now", "")
    before = starts_of_second()
    assert containers.docker_compose("up", check=False).returncode == 1
    assert states(project) == {"first": "failed", "second": "skipped"}
    assert starts_of_second() == before
    assert len(before) == 4
    containers.wait()


def test_a_bare_resume_sees_a_changed_variable_and_an_output_that_is_gone(project, containers_of, tmp_path_factory):
    out = tmp_path_factory.mktemp("outside")
    containers = containers_of(support.write_handover(project, out))
    project.compose("build", BOOK, *HOST_BASE)
    project.write(".env", "OTHER=hush-hush\nDAY=3\n")

    def resume(**env):
        project.write("log", "")
        assert "hush-hush" not in containers.docker_compose("up", env={"COMPOSER_RESUME": "1", **env}).stdout
        return lines(project, "log")

    project.compose("run", BOOK)
    assert resume() == []
    assert resume(DAY="4") == ["fetch", "tidy"]
    (out / "4.jsonl").unlink()
    assert resume(DAY="4") == ["fetch", "tidy"]
    assert (out / "4.jsonl").read_text() == '{"n":4}\n'


def test_a_channel_survives_a_kill_of_either_and_stops_cleanly(project, containers_of):
    containers = containers_of(support.write_channel(project, python="python3"))
    project.write("linger", "")
    project.compose("up", CHANNEL, *HOST_BASE, "--detach")
    wait_until(lambda: lines(project, "out/ticks.jsonl") and lines(project, "job.log"), "both to work")

    for service in ("stream", "job"):
        os.kill(containers[service].attrs["State"]["Pid"], signal.SIGKILL)
    wait_until(lambda: records(project, CHANNEL)["stream"].runs == 2, "a restart")
    published = lines(project, "out/ticks.jsonl")
    (project.root / "linger").unlink()
    wait_until(lambda: len(lines(project, "out/ticks.jsonl")) > len(published), "more ticks")
    wait_until(lambda: len(lines(project, "job.log")) > 2, "more jobs")
    project.compose("stop", CHANNEL)

    assert set(containers.wait().values()) == {0}
    assert states(project, CHANNEL) == {"stream": "stopped", "job": "stopped"}
    assert lines(project, "out/ticks.jsonl")[: len(published)] == published
