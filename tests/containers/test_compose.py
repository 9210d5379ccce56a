import json
import os
import shutil
import signal

import yaml

from tests.composer.build.images.support import HOST_BASE, LOGIN, NO_ENGINE, PASSWORD, USER, run
from tests.containers.weather import four_years, result, write_weather
from tests.support import wait_until

TICKS = """
    import itertools, time

    def process():
        for n in itertools.count():
            yield {"n": n}
            time.sleep(0.05)
"""


def into_file(project, code, **keys):
    project.write("make.py", code)
    sink = {"sink": "jsonl", "path": "out/made.jsonl"}
    project.solution({"make": {"brick": "make.py", **keys}, "keep": sink}, ["make -> keep"])


def forget_output(project):
    for file in (project.root / "out").glob("*.jsonl"):
        file.unlink()


def test_a_bare_docker_compose_up_gives_what_run_gives(project, containers):
    expected = write_weather(project, four_years())
    project.compose("run", "solution.json")
    assert result(project) == expected
    local = {path.name: path.read_bytes() for path in (project.root / "out").glob("*.jsonl")}
    forget_output(project)

    containers.build()
    containers.docker_compose("up")

    assert {path.name: path.read_bytes() for path in (project.root / "out").glob("*.jsonl")} == local
    assert set(containers.wait().values()) == {0}
    assert (project.root / "out/hot.jsonl").stat().st_uid == os.getuid()
    assert not [member for member, it in containers.all().items() if it.attrs["HostConfig"]["PortBindings"]]


def test_pushed_with_no_engine_then_copied_by_skopeo_pulled_and_run(
    project, containers, locked_registry, registry, require
):
    require(shutil.which("skopeo"), "skopeo")
    expected = write_weather(project)
    push = ("push", "solution.json", *HOST_BASE, "--registry", f"{locked_registry.host}/team", "--tag", "v1")

    pinned = project.compose(*push, env=LOGIN | NO_ENGINE).stdout.split()

    blueprint = json.loads((project.root / "blueprint.json").read_text())
    assert pinned == [*(node["image"] for node in blueprint["nodes"]), blueprint["connector_image"]]
    assert set(pinned) == set(containers.images().values())
    copy = ("skopeo", "copy", "--src-tls-verify=false", "--dest-tls-verify=false", "--src-creds", f"{USER}:{PASSWORD}")
    for image in pinned:
        target = image.replace(locked_registry.host, registry.host).partition("@")[0]
        run(*copy, "--preserve-digests", f"docker://{image}", f"docker://{target}:copy")
    file = project.root / "docker-compose.yml"
    file.write_text(file.read_text().replace(locked_registry.host, registry.host))
    containers.docker_compose("up")
    assert result(project) == expected


def test_after_a_push_the_images_are_pulled_and_run_by_compose_1(project, containers, registry, require):
    require(shutil.which("docker-compose"), "Compose 1.29")
    into_file(project, "def process():\n    yield {'pulled': True}\n")
    containers.build()
    project.compose("push", "solution.json", *HOST_BASE, "--registry", registry.host)
    containers.remove()

    containers.docker_compose("up", program=["docker-compose"])

    assert project.jsonl("out/made.jsonl") == [{"pulled": True}]
    assert all(it.attrs["Config"]["Image"].startswith(registry.host) for it in containers.all().values())


def test_docker_build_takes_the_context_and_that_image_behaves_the_same(project, containers, engine):
    code = """
        import os, six
        def process():
            yield {"six": six.PY3, "folder": os.getcwd(), "path": os.environ["PYTHONPATH"]}
    """
    into_file(project, code, requirements=["six"])
    containers.compose_up()
    assembled = project.jsonl("out/made.jsonl")
    forget_output(project)
    name = containers.images()["make"]
    settings = engine.images.get(name).attrs["Config"]
    containers.docker_compose("down")

    run("docker", "rmi", name)
    run("docker", "build", "--tag", name, project.root / "build" / "make")
    containers.docker_compose("up")

    assert project.jsonl("out/made.jsonl") == assembled
    rebuilt = engine.images.get(name).attrs["Config"]
    for key in ("User", "Cmd", "WorkingDir", "Labels", "Healthcheck", "ExposedPorts"):
        assert rebuilt[key] == settings[key]
    assert sorted(rebuilt["Env"]) == sorted(settings["Env"])


def test_up_runs_confined_for_an_ordinary_user_and_exits_with_the_runs_status(project, containers):
    code = """
        import os
        def process(word=""):
            status = dict(line.split(":\\t") for line in open("/proc/self/status").read().splitlines())
            yield {"word": word, "uid": os.getuid(), "text": os.environ["TEXT"], "root": os.access("/", os.W_OK),
                   "powers": int(status["CapEff"], 16), "gains": status["NoNewPrivs"] != "1"}
            if word == "fail":
                raise SystemExit("gave up")
    """
    into_file(project, code, options={"word": "${WORD}"}, env={"TEXT": "$HOME $${HOME}"})
    done = containers.compose_up(env={"WORD": "hush $1"})
    seen = {"word": "hush $1", "uid": os.getuid(), "text": "$HOME ${HOME}", "root": False, "powers": 0, "gains": False}
    assert project.jsonl("out/made.jsonl") == [seen]
    assert "test finished" in done.stderr
    assert not [it for it in containers["keep"].attrs["Config"]["Env"] if it.startswith("WORD")]

    assert "make" in containers.compose_up(env={"WORD": "fail"}, expect=1).stderr.partition("The run failed")[2]
    assert project.jsonl("out/made.jsonl") == [seen]

    if os.getuid() == 0:
        as_user(project, 1234)
        containers.docker_compose("up", env={"WORD": "again"})
        assert project.jsonl("out/made.jsonl") == [seen | {"word": "again", "uid": 1234}]
        assert (project.root / "out/made.jsonl").stat().st_uid == 1234


def test_up_labels_what_bricks_print_and_keeps_it_out_of_the_result(project, containers):
    project.write("make.py", "def process():\n    print('hello')\n    yield {'text': 'show-1 | ' * 20_000}\n")
    project.solution({"Make_It": {"brick": "make.py"}, "show": {"sink": "stdout"}}, ["Make_It -> show"])

    done = containers.compose_up()

    assert json.loads(done.stdout) == {"text": "show-1 | " * 20_000}
    assert "Make_It   | hello\n" in done.stderr


def as_user(project, uid):
    """Leave the folder as a build by that user would."""
    file = project.root / "docker-compose.yml"
    config = yaml.safe_load(file.read_text())
    for service in config["services"].values():
        service["user"] = f"{uid}:{uid}"
    file.write_text(yaml.safe_dump(config))
    run("chown", "-R", f"{uid}:{uid}", project.root)


def test_an_endless_run_stops_on_ctrl_c_and_on_stop(project, containers):
    into_file(project, TICKS, live=True, replicas=1)
    output = project.root / "out/made.jsonl"

    def size():
        return output.stat().st_size if output.exists() else 0

    with project.start("up", "solution.json", *HOST_BASE) as process:
        try:
            wait_until(size, "the first output")
        finally:
            process.send_signal(signal.SIGINT)
        _, said = process.communicate(timeout=120)
    assert (process.returncode, "test is stopped" in said) == (0, True), said
    assert set(containers.wait().values()) == {0}

    before = size()
    containers.compose_up("--detach")
    wait_until(lambda: size() > before, "more output")
    check = containers["make"].attrs["Config"]["Healthcheck"]["Test"]
    assert containers["make"].exec_run(check[1:]).exit_code == 0
    project.write("other.json", (project.root / "solution.json").read_text())
    assert "Another solution is running" in project.compose("build", "other.json", *HOST_BASE, expect=2).stderr
    assert "is stopped" in project.compose("stop", "solution.json").stderr
    assert set(containers.wait().values()) == {0}
    assert json.loads(project.compose("status", "solution.json", "--json").stdout)["state"] == "stopped"


def test_bricks_with_conflicting_requirements_run_side_by_side(project, containers):
    for name, signature in (("old", "()"), ("new", "(packet)")):
        given = "{}" if name == "old" else "packet"
        code = (
            f"import google.protobuf as p\ndef process{signature}:\n    yield {given} | {{'{name}': p.__version__}}\n"
        )
        project.write(f"{name}.py", code)
    components = {
        "old": {"brick": "old.py", "requirements": ["protobuf==3.20.3"]},
        "new": {"brick": "new.py", "requirements": ["protobuf>=5"]},
        "keep": {"sink": "jsonl", "path": "out/made.jsonl"},
    }
    project.solution(components, ["old -> new -> keep"])

    containers.compose_up()

    [versions] = project.jsonl("out/made.jsonl")
    assert (versions["old"], int(versions["new"].split(".")[0]) >= 5) == ("3.20.3", True)


def test_a_rebuild_loads_only_what_changed_and_leaves_no_old_image(project, containers, engine):
    into_file(project, "def process():\n    yield 1\n")
    containers.build()
    assert "Loading" not in containers.build().stderr
    old = containers.images()["make"]

    into_file(project, "def process():\n    yield 2\n")

    assert containers.build().stderr.count("Loading") == 1
    assert not engine.images.list(old)
