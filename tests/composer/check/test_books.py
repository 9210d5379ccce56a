import re

import hjson
import pytest
import yaml

from composer.check.books import check_book
from composer.errors import InvalidSolution
from composer.workflows.graph import graph
from tests.composer.workflows.books.support import BOOK, CHANNEL, shell, write, write_first_and_second, write_ticks

PUNCHS_TOOLS = ("planctl", "channels-monitoring", "archives-housekeeping", "elasticsearch-housekeeping")


def mistakes(file):
    with pytest.raises(InvalidSolution) as raised:
        check_book(file)
    return raised.value.mistakes


def test_the_example_of_punchs_own_page_is_valid(project, samples):
    write_first_and_second(project)
    page = (samples.parent / "seeds" / "punch-books.txt").read_text()
    project.compose("validate", project.write(BOOK, page.partition("two punchlines:")[2].partition("Notice")[0]))


def test_a_punch_file_is_told_exactly_what_is_missing_and_what_cannot_run(project, monkeypatch, tmp_path):
    applications = [
        {"name": "storm", "runtime": "storm"},
        {"name": "tool", "runtime": "shiva", "command": sorted(PUNCHS_TOOLS)[0]},
        {"name": "logs", "runtime": "shiva", "command": "logstash", "args": ["-f", "logstash.conf"]},
        {"name": "line", "runtime": "shiva", "command": "punchlinectl", "args": ["start", "--punchline", "line.json"]},
    ]
    check_what_is_told([write(project, *applications)], monkeypatch, tmp_path)


def test_so_is_each_real_file(samples, monkeypatch, tmp_path):
    files = sorted((samples / "punch").rglob("*_structure.*"))
    assert len(files) > 50
    check_what_is_told(files, monkeypatch, tmp_path)


def check_what_is_told(files, monkeypatch, tmp_path):
    (tmp_path / "echo").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    for file in files:
        expected = set()
        for it in (yaml.safe_load if ".y" in file.suffix else hjson.loads)(file.read_text())["applications"]:
            words, command = it.get("args", []), it.get("command", "")
            if it.get("runtime") == "storm" or command in PUNCHS_TOOLS or "--runtime" in words:
                expected.add((it["name"], "cannot run"))
            elif command in ("logstash", "elastalert"):
                expected.add((it["name"], f"program {command} on the PATH"))
            named = [word for word in (command, *words) if re.fullmatch(r"[\w-]+\.[a-z]+", word)]
            expected |= {(it["name"], path) for path in (*named, *it.get("resources", ()))}

        told = {
            (it.place, re.search(r"cannot run|(?<=There is no ).*?(?=\. )", it.message)[0]) for it in mistakes(file)
        }

        assert told == expected, file


def test_all_mistakes_come_at_once_with_their_lines_and_nothing_starts(project):
    write_ticks(project)
    project.write("punchline.yaml", "runtime: storm\ndag: []\n")
    project.write(
        "book_structure.yaml",
        """
        applications:
          - {name: start, command: touch, args: [started]}
          - {name: a, command: "true", after_success: [b]}
          - {name: b, command: "true", after_success: [a]}
          - name: late
            command: "true"
            after_success:
              - start
              - strat
          - {name: stream, solution: ticks.json}
          - {name: topology, runtime: storm}
          - {name: own, command: punchlinectl, args: [start, --punchline=punchline.yaml]}
          - {name: start, command: "true"}
        """,
    )

    told = project.compose("run", "book_structure.yaml", expect=2).stderr.splitlines()

    assert [line.removeprefix("book_structure.yaml:").split(". ")[0] for line in told] == [
        "3: a: This is a cycle, so none of it could ever start: a -> b -> a",
        '9: late: There is no application "strat" to wait for',
        "10: stream: ticks.json is endless, so it would never succeed",
        "11: topology: This is a Storm application, which Composer cannot run",
        "12: own: punchline.yaml is a punchline of Punch's own nodes",
        "13: start: This name is already given on line 2",
    ]
    assert 'Did you mean "start"?' in told[1]
    assert not (project.root / "started").exists()


@pytest.mark.parametrize(
    ("file", "keys", "said"),
    [
        (CHANNEL, {"quartzcron_schedule": "0 9 * * 1"}, 'for Unix cron, use "schedule"'),
        (CHANNEL, {"schedule": "0/5 * * * * ? *"}, 'with seconds, use "quartzcron_schedule"'),
        (CHANNEL, {"quartzcron_schedule": "0 0 9 ? * 0"}, "from 1 (Sunday) to 7 (Saturday)"),
        (CHANNEL, {"quartzcron_schedule": "0 0 9 1 * 2"}, "write ? for the other"),
        (CHANNEL, {"quartzcron_schedule": "0 0 9 15W * ?"}, "but not 15W"),
        (CHANNEL, {"quartzcron_schedule": "0 0 9 * * ? 2001"}, "never comes"),
        (CHANNEL, {"schedule": "0 25 * * *"}, "Its hour is not valid"),
        (CHANNEL, {"schedule": "@daily", "timezone": "Europe/Pariss"}, 'Did you mean "Europe/Paris"?'),
        (CHANNEL, {"retries": 2}, "always started again"),
        (BOOK, {"schedule": "@daily"}, "A book runs once"),
        (BOOK, {"exit": {"condition": {"success": {"acks_greater_or_equal_to": 1}}}}, "Only a solution has packets"),
        (BOOK, {"command": "echo hi"}, 'Put its arguments in "args"'),
        (BOOK, {"command": ["echo"]}, "Expected text"),
        (BOOK, {"after_sucess": []}, 'Did you mean "after_success"?'),
        (BOOK, {"env": {"DB_PASSWORD": "hunter2"}}, "Write ${DB_PASSWORD} in its place"),
        (BOOK, {"name": "../up"}, "a name of letters"),
    ],
)
def test_a_mistake_names_its_mend(project, file, keys, said):
    [mistake] = mistakes(write(project, shell("job", "true") | keys, file=file))

    assert said in mistake.message


def test_only_what_comes_later_may_read_what_is_not_written_yet(project):
    write_first_and_second(project)
    first, second = {"name": "first", "solution": "first.json"}, {"name": "second", "solution": "second.json"}

    [mistake] = mistakes(write(project, first, second))
    book = check_book(write(project, first, second | {"after_success": ["first"]}))

    assert mistake.message.startswith("There is no between/n.jsonl")
    assert [it.dead_letters for it in book.applications] == ["dead-letters/first", "dead-letters/second"]


@pytest.mark.parametrize("spelling", ["inter_stage_delay", "stage_interval"])
def test_punchs_timing_settings(project, spelling):
    file = write(project, shell("a", "true"), settings={spelling: "10s", "exit_application_timeout": "3s"})

    programme = check_book(file).programme

    assert (programme.check_every, programme.command_grace) == (10, 3)


def test_the_graph_needs_no_solution(project):
    file = write(project, {"name": "a", "solution": "later.json"}, shell("b", "true", "a"))

    assert '"a" -> "b";' in graph(file)
    assert "later.json" in graph(file, "svg")
