from collections import defaultdict

import kubernetes_validate
import pytest
import yaml

from broker_runtime.books.clock import StoppableClock
from broker_runtime.books.ledger import ApplicationLedger
from broker_runtime.books.programme import LEDGER
from broker_runtime.books.roles import Roles
from broker_runtime.errors import RunError
from composer.check.books import check_book
from composer.deploy.description.book_limits import check_limits
from composer.deploy.docker import compose, swarm
from composer.deploy.kubernetes import manifests as kubernetes
from composer.errors import InvalidSolution, UsageError
from tests.composer.build.images.support import run
from tests.composer.workflows.books import support
from tests.composer.workflows.books.support import CHANNEL, shell, write

IMAGES = defaultdict(lambda: "localhost/image:1")
AWKWARD = 'a $HOME $(HOME) $${X} "b": #c'


@pytest.fixture
def book(project):
    support.write_first_and_second(project)
    placed = {"cluster": "common", "shiva_runner_tags": ["gpu"]}
    own = {"image": "postgres:16", "command": "psql", "args": [AWKWARD, "${TABLE}"], "retries": 2}
    file = write(
        project,
        {"name": "first", "solution": "first.json", **placed},
        {"name": "second", "solution": "second.json", "after_success": ["first"], **placed},
        {"name": "load", "after_success": ["second"], **own, **placed},
        resources=[{"type": "shared_folder", "name": "handover"}],
    )
    return check_book(file)


@pytest.fixture
def channel(project):
    support.write_ticks(project)
    nightly = shell("nightly", "true", quartzcron_schedule="0 30 2 ? * 2-6", timezone="Europe/Paris")
    often = shell("often", "true", quartzcron_schedule="0/2 * * * * ?", shiva_runner_tags=["edge"])
    return check_book(write(project, {"name": "stream", "solution": "ticks.json"}, nightly, often, file=CHANNEL))


def export(book):
    folder = book.root / "build/kubernetes"
    kubernetes.write(book, IMAGES, folder)
    listed = yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]
    objects = [it for name in [*listed, "shell.yaml"] for it in yaml.safe_load_all((folder / name).read_text())]
    for each in objects:
        kubernetes_validate.validate(each, "1.30", strict=True)
    return {(it["kind"], it["metadata"]["name"]): it for it in objects}


def test_a_book_is_jobs_that_wait_at_a_gate(book):
    objects = export(book)
    pods = {name: it["spec"]["template"]["spec"] for (kind, name), it in objects.items() if kind == "Job"}
    gates = {name: it["args"][-1] for name in pods for it in pods[name]["initContainers"] if it["name"] == "gate"}

    assert gates == {"test-second": "test-first", "test-load": "test-second"}
    assert objects["Role", "test"]["rules"][0]["resourceNames"] == ["test-first", "test-second"]
    assert pods["test-first"]["nodeSelector"] == {"composer/cluster": "common", "composer/tag-gpu": "true"}
    assert pods["test-load"]["containers"][0]["command"] == ["psql", 'a $$HOME $$(HOME) $${X} "b": #c', "$(TABLE)"]
    assert objects["Job", "test-load"]["spec"]["backoffLimit"] == 2
    for volume in (
        it for pod in pods.values() for it in pod["volumes"] if not {"emptyDir", "projected", "secret"} & it.keys()
    ):
        [source] = [value for key, value in volume.items() if key != "name"]
        assert next(iter(source.values())) in {name for _, name in objects}


def test_on_kubernetes_a_job_refuses_to_build_on_one_that_had_other_variables(project, monkeypatch, tmp_path_factory):
    book = check_book(support.write_handover(project))
    roles = Roles(book.programme, ApplicationLedger(tmp_path_factory.mktemp("claim")), StoppableClock())
    objects = export(book)

    def start(application, day):
        pod = objects["Job", f"test-{application}"]["spec"]["template"]["spec"]
        [step] = [it for it in pod["initContainers"] if it["name"] == "values"]
        assert [it["name"] for it in step["env"]] == ["DAY"]
        assert {"name": "state", "mountPath": LEDGER, "subPath": "book opening"} in step["volumeMounts"]
        monkeypatch.setenv("DAY", day)
        role, *arguments = step["command"][4:]
        return getattr(roles, role)(*arguments)

    assert start("fetch", "1") == start("convert", "1") == 0
    with pytest.raises(RunError, match="fetch, convert ran with other values"):
        start("tidy", "2")
    assert start("fetch", "2") == start("convert", "2") == start("tidy", "2") == 0


def test_a_channel_is_deployments_and_cronjobs(channel):
    objects = export(channel)

    assert {("Deployment", "test-stream"), ("Deployment", "test-often")} < objects.keys()
    wanted = {"schedule": "30 2 * * 1,2,3,4,5", "timeZone": "Europe/Paris", "concurrencyPolicy": "Forbid"}
    assert wanted.items() < objects["CronJob", "test-nightly"]["spec"].items()
    assert objects["PersistentVolumeClaim", "test-data"]["spec"]["accessModes"] == ["ReadWriteMany"]


def test_swarm_places_a_channel_and_refuses_a_book(book, channel):
    swarm.write(channel, IMAGES, channel.root / "swarm")
    services = yaml.safe_load((channel.root / "swarm/stack.yml").read_text())["services"]

    assert "node.labels.composer.tag-edge == true" in services["often"]["deploy"]["placement"]["constraints"]
    assert services.keys() == {"stream", "stream-ticks", "stream-out", "nightly", "often"}
    with pytest.raises(UsageError, match="after_success"):
        check_limits(book, "swarm")


@pytest.mark.parametrize("program", [("docker", "compose"), ("docker-compose",)])
def test_compose_takes_the_file_and_arguments_stay_text(book, require, program):
    require(not run("sh", "-c", f"{' '.join(program)} version", check=False).returncode, " ".join(program))
    compose.write(book, IMAGES, book.root)

    services = yaml.safe_load(run(*program, "config", cwd=book.root, env={"TABLE": "t"}).stdout)["services"]
    (book.root / "docker-compose.yml").unlink()

    [load] = [it for it in services.values() if it["image"] == "postgres:16"]
    assert [word.replace("$$", "$") for word in load["command"]] == [AWKWARD.replace("$$", "$"), "t"]
    assert load["restart"] == "on-failure:2"


@pytest.mark.parametrize("target", ["compose", "kubernetes", "swarm"])
def test_what_a_target_cannot_express_is_refused_by_name(project, target):
    often = shell("often", "true", image="alpine", quartzcron_schedule="0/2 * * * * ?")
    channel = check_book(write(project, often, file=CHANNEL))

    with pytest.raises(InvalidSolution) as refusal:
        check_limits(channel, target)

    [mistake] = refusal.value.mistakes
    assert (mistake.place, "schedule" in mistake.message) == ("often", True)
