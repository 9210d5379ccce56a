import os
import shutil
import signal

import psutil

from tests.composer.workflows.books import support
from tests.composer.workflows.books.support import BOOK, CHANNEL, lines, records, shell, states, write
from tests.conftest import REPOSITORY
from tests.support import wait_until

NUMBERS = [{"n": 0}, {"n": 1}, {"n": 2}]


def descendant(process, word):
    """The outermost one with this in its command."""

    def find():
        try:
            return next((it for it in psutil.Process(process.pid).children() if word in " ".join(it.cmdline())), None)
        except psutil.NoSuchProcess:
            return None

    return wait_until(find, word)


def test_a_punch_book_runs_in_order_and_stops_at_a_failure(project):
    support.write_first_and_second(project)
    support.write_punch_book(project)

    said = project.compose("run", BOOK).stderr

    assert project.jsonl("out/n.jsonl") == NUMBERS
    assert records(project)["first"].ended <= records(project)["second"].started
    assert "a_book_topic is not created" in said
    assert "place nothing" in said

    project.write("trouble/now", "")
    (project.root / "out/n.jsonl").unlink()
    said = project.compose("run", BOOK, expect=1).stderr

    assert [line.split()[:3] for line in said.splitlines()[-3:-1]] == [
        ["first", "failed", "1"],
        ["second", "skipped", "0"],
    ]
    assert not (project.root / "out/n.jsonl").exists()


def test_the_example(project):
    shutil.copytree(REPOSITORY / "examples/book", project.root, dirs_exist_ok=True)

    assert project.compose("run", ".").stdout.splitlines() == ["report | north: 15.50", "report | south: 25.00"]


def test_branches_run_side_by_side_a_failure_skips_its_own_and_resume_goes_on(project):
    meet = "touch {}; until [ -e {} ]; do sleep 0.01; done; echo {} >> log"
    applications = [
        shell("left", meet.format("l", "r", "left")),
        shell("right", meet.format("r", "l", "right")),
        shell("fragile", "echo fragile >> log; test -e mended", "left", retries=1, backoff="10ms"),
        shell("after", "echo after >> log", "fragile", "right"),
        shell("last", "echo last >> log", "after"),
        shell("beside", "echo beside >> log", "right"),
    ]

    def run(*options, expect=0):
        write(project, *applications)
        project.write("log", "")
        project.compose("run", BOOK, *options, expect=expect)
        return sorted(lines(project, "log"))

    assert run(expect=1) == ["beside", "fragile", "fragile", "left", "right"]
    status = support.shown(project)
    assert (status["state"], status["applications"]["last"]["state"]) == ("failed", "skipped")
    project.write("mended", "")
    applications[1] = shell("right", "echo changed >> log")
    assert run("--resume") == ["after", "beside", "changed", "fragile", "last"]
    assert len(run()) == 6


def test_resume_runs_again_what_names_a_changed_variable(project):
    write(project, shell("fixed", "echo fixed >> log"), shell("dated", "echo ${DAY} >> log", "fixed"))
    project.write(".env", "DAY=mon")
    for env in ({}, {"DAY": "mon"}, {"DAY": "tue"}):
        project.compose("run", BOOK, "--resume", env=env)
    assert lines(project, "log") == ["fixed", "mon", "tue"]


def test_resume_makes_again_what_is_gone_unless_a_later_application_took_it(project):
    support.write_handover(project)

    def resume(*gone):
        for path in gone:
            (project.root / path).unlink()
        project.write("log", "")
        project.compose("run", BOOK, "--resume", env={"DAY": "1"})
        return lines(project, "log"), records(project)["convert"].detail == ""

    assert resume() == (["fetch", "tidy"], True)
    assert resume() == ([], False)  # though `tidy` has taken what `fetch` made
    # `convert` reads what `tidy` took, so `fetch` runs again too.
    assert resume("out/1.jsonl") == (["fetch", "tidy"], True)
    assert project.jsonl("out/1.jsonl") == [{"n": 1}]
    assert resume("handover/done") == (["fetch", "tidy"], True)


def test_a_timeout_ends_all_that_a_command_started(project):
    stubborn = shell("slow", "trap '' TERM; sleep 600 & echo $! > pid; wait", timeout="500ms")
    write(project, stubborn, settings={"exit_application_timeout": "100ms"})

    assert "timed out after 0.5 s" in project.compose("run", BOOK, expect=1).stderr
    assert all(has_gone(int(pid)) for pid in lines(project, "pid"))


def has_gone(pid):
    def gone():
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return wait_until(gone, f"process {pid} to end")


def test_a_stopped_command_has_not_succeeded_and_a_killed_book_leaves_nothing(project):
    write(project, shell("a", "trap 'exit 0' TERM; sleep 600 & echo $! > pid; wait"), shell("b", "touch b", "a"))

    for stop, status in ((signal.SIGTERM, 130), (signal.SIGKILL, -9)):
        project.write("pid", "")
        with project.start("run", BOOK) as process:
            [pid] = wait_until(lambda: lines(project, "pid"), "the command")
            process.send_signal(stop)
            assert process.wait() == status
        assert has_gone(int(pid))
        assert states(project) == {"a": "stopped", "b": "waiting"}


def test_a_stop_is_heard_whichever_thread_gets_it(project):
    write(project, shell("a", "echo started > mark; sleep 30"))

    with project.start("run", BOOK) as process:
        wait_until(lambda: lines(project, "mark"), "the command")
        # Linux offers the signal first to the thread whose id it is sent to.
        os.kill(next(it.id for it in psutil.Process(process.pid).threads() if it.id != process.pid), signal.SIGTERM)
        assert process.wait(20) == 130


def test_variables_are_filled_in_hidden_and_wanted_before_anything_starts(project):
    write(project, shell("a", "touch a"), shell("b", 'echo "$KEY" | tee seen', "a", env={"KEY": "${BOOK_SECRET}"}))

    assert "b uses ${BOOK_SECRET}, which is not set" in project.compose("run", BOOK, expect=2).stderr
    assert not (project.root / "a").exists()
    assert project.compose("run", BOOK, env={"BOOK_SECRET": "hush hush"}).stdout == "b | ${BOOK_SECRET}\n"
    assert lines(project, "seen") == ["hush hush"]


def test_an_exit_condition_ends_a_stream_and_what_it_took_is_published(project):
    support.write_ticks(project)
    stream = {"name": "stream", "solution": "ticks.json"}
    stream["exit"] = {"type": "platform", "condition": {"success": {"acks_greater_or_equal_to": 5}}}
    write(project, stream, shell("count", "wc -l < out/ticks.jsonl > count", "stream"))

    project.compose("run", BOOK)

    assert int(*lines(project, "count")) == len(project.jsonl("out/ticks.jsonl")) >= 5


def test_a_channel_survives_a_kill_of_either_and_stops_cleanly(project):
    support.write_channel(project)
    project.write("linger", "")
    with project.start("run", CHANNEL) as process:
        try:
            wait_until(lambda: lines(project, "out/ticks.jsonl") and lines(project, "job.log"), "both to work")
            descendant(process, "ticks.json").kill()
            descendant(process, "job.py").kill()
            wait_until(lambda: records(project, CHANNEL)["stream"].runs == 2, "a restart")
            published = lines(project, "out/ticks.jsonl")
            wait_until(lambda: len(lines(project, "out/ticks.jsonl")) > len(published), "more ticks")
            wait_until(lambda: len(lines(project, "job.log")) == 2, "the next job")
            everyone = psutil.Process(process.pid).children(recursive=True)
            assert states(project, CHANNEL) == {"stream": "running", "job": "running"}

            project.compose("stop", CHANNEL)

            assert process.wait() == 0
        finally:
            process.kill()
    assert lines(project, "out/ticks.jsonl")[: len(published)] == published
    assert [(it.state, it.runs, it.failures) for it in records(project, CHANNEL).values()] == [("stopped", 2, 1)] * 2
    assert all(has_gone(it.pid) for it in everyone)
