from tests.broker_runtime.engine.recovery.local import running
from tests.support import wait_until


def test_watch_runs_again_when_a_brick_is_saved_also_after_a_mistake(project):
    def waits(times):
        return (project.root / "log.txt").read_text().count("Waiting for a saved change") == times

    project.write("one.py", "def process():\n    yield 1 +\n")
    project.solution({"one": {"brick": "one.py"}, "out": {"sink": "jsonl", "path": "out.jsonl"}}, ["one -> out"])
    with running(project, "--watch") as watch:
        for times in (1, 2):
            wait_until(lambda times=times: waits(times))
            project.write("one.py", f"def process():\n    yield {times}\n")
            wait_until(lambda times=times: waits(times + 1))
            assert project.jsonl("out.jsonl") == [times]
        watch.terminate()
        assert watch.wait(30) == 0


def test_the_shell_completes_commands(project):
    assert "_COMPOSE_COMPLETE=bash_complete" in project.compose("completion", "bash").stdout
    typed = {"_COMPOSE_COMPLETE": "bash_complete", "COMP_WORDS": "compose val", "COMP_CWORD": "1"}
    assert project.compose(env=typed).stdout == "plain,validate\n"
