import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from composer.errors import UsageError
from composer.spec.env_file import read_env_file
from tests.composer.build.images.support import run

SHELL = {"SET": "shell", "EMPTY": "", "BOTH": "shell"}
VALUES = {
    "'q${s}r'": "q${s}r",
    '"ab$cd"': "ab",
    "ab$$cd": "ab$cd",
    "$SET-${SET}x": "shell-shellx",
    "$EARLIER $BOTH": "file shell",
    "cost $ 5$": "cost $ 5$",
    "a$1": "a$1",
    "a#b # comment": "a#b",
    "   spaced out  ": "spaced out",
    "'a # b' # comment": "a # b",
    r"back\nslash": r"back\nslash",
    r"'back\nslash'": r"back\nslash",
    r'"a\nb\t\"c\" \\ \$SET \q"': 'a\nb\t"c" \\ $SET \\q',
    r"'it\'s'": "it's",
    '"two\nlines"': "two\nlines",
    "${EMPTY:-a}${EMPTY-b}${NONE-c}${SET:-d}": "acshell",
    "${EMPTY:+a}${EMPTY+b}${NONE+c}${SET:+d}": "bd",
    "${NONE:-${ALSO:-$SET}}": "shell",
    "${SET:?never}": "shell",
    "a=b:c": "a=b:c",
    "grüße": "grüße",
    "": "",
}
TEXT = "# a comment\n\nexport EARLIER = file\nBOTH: file\nSET\n" + "".join(
    f"V{number}={value}\n" for number, value in enumerate(VALUES)
)
WANTED = {f"V{number}": value for number, value in enumerate(VALUES.values())}


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_quotes_escapes_and_variables(project, mark, newline):
    file = project.write(".env", (mark + TEXT.replace("\n", newline)).encode())
    read = read_env_file(file, SHELL)

    assert read.values == {"EARLIER": "file", "BOTH": "file", **WANTED}
    assert list(read.notices) == ["V1"]
    assert "cd" not in read.notices["V1"].partition(": ")[2]


def test_docker_compose_reads_the_same(project, require):
    require(shutil.which("docker"), "Docker Compose 2")
    project.write(".env", TEXT.encode())
    project.write("compose.yaml", {"services": {"a": {"image": "a", "environment": list(WANTED)}}})

    config = json.loads(run("docker", "compose", "config", "--format=json", cwd=project.root, env=SHELL).stdout)

    assert {name: it.replace("$$", "$") for name, it in config["services"]["a"]["environment"].items()} == WANTED


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("KEY='hush", "The value of KEY opens a ' and never closes it"),
        ("KEY=hush${", "The value of KEY has a ${ that starts no variable"),
        ("KEY=${A:-hush", "The value of KEY has a ${ that is never closed"),
        ("KEY=${A:?hush}", "The value of KEY needs A, which is not set"),
        ("just hush", "This is not NAME=VALUE"),
    ],
)
def test_a_mistake_has_its_line_and_shows_no_value(project, line, problem):
    with pytest.raises(UsageError) as refusal:
        read_env_file(project.write(".env", f"FINE=1\n{line}\n"), {})
    said = str(refusal.value).partition(".env:2: ")[2]
    assert (problem in said, "hush" in said) == (True, False)


def test_line_ends_that_compose_misreads_are_refused(project):
    with pytest.raises(UsageError, match="end in CR alone"):
        read_env_file(project.write(".env", b"# note\rKEY=1\r"), {})


@given(st.text(st.characters(codec="utf-8", exclude_characters="'\\\r\0")))
def test_single_quotes_keep_any_text(tmp_path_factory, value):
    file = tmp_path_factory.mktemp("env") / ".env"
    file.write_bytes(f"KEY='{value}'\n".encode())
    assert read_env_file(file, {}).values == {"KEY": value}
