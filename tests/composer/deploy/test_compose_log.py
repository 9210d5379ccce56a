import json

import pytest

from composer.deploy.console import Console
from composer.deploy.docker.log import ComposeLog

MEMBERS = {"hot-days-1": "Hot_Days.1", "days-1": "days.1", "show": "show"}


def relay(text, json_logs=False, results_from=()):
    ComposeLog(Console(json_logs, MEMBERS.values(), results_from), MEMBERS).relay(text.encode().split(b"\n")[:-1], True)


@pytest.mark.parametrize("prefix", ["hot-days-1-1", "hot-days-1_1", "my-app-hot-days-1-1", "\r\x1b[Khot-days-1-1"])
def test_each_version_of_compose_gives_the_members_own_name(capsys, prefix):
    relay(f"{prefix}  | show-1 | text\n{prefix}  | \n")
    assert capsys.readouterr() == ("Hot_Days.1 | show-1 | text\nHot_Days.1 | \n", "")


def test_a_stdout_sink_has_the_standard_output_to_itself(capsys):
    relay('Attaching to show-1\ndays-1-1  | hello\nshow-1    | {"a":"é"}\n', results_from={"show"})
    assert capsys.readouterr() == ('{"a":"é"}\n', "Attaching to show-1\ndays.1     | hello\n")


def test_with_json_logs_every_line_is_an_object(capsys):
    logged = '{"time":"then","level":"warning","component":"days.1","message":"careful"}'
    relay(f"days-1-1  | hello\ndays-1-1  | {logged}\ndays-1-1 exited with code 0\n", json_logs=True)
    lines = map(json.loads, "".join(capsys.readouterr()).splitlines())
    assert [(line["component"], line["message"]) for line in lines] == [
        ("days.1", "hello"),
        ("days.1", "careful"),
        ("compose", "days-1-1 exited with code 0"),
    ]
