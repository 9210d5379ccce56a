import json
from pathlib import Path

import hjson
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.units import Duration, Size
from composer.errors import InvalidSolution
from composer.spec.document import Location, read_document

TEXTS = {
    "json": '{\n\t"name": "café",\n\t"list": [\n1,\n{"deep": 1e3}]\n}\n',
    "yaml": "# a comment\nname: café\nlist:\n  - 1\n  - deep: 1e3\n",
    "hjson": "// a comment\nname: café\nlist: [\n1\n{deep: 1e3}]\n",
}


def refusal(name, text):
    with pytest.raises(InvalidSolution) as raised:
        read_document(Path(name), text)
    return str(raised.value)


@pytest.mark.parametrize("suffix", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, suffix, encoding, newline):
    file = tmp_path / f"solution.{suffix}"
    file.write_bytes(TEXTS[suffix].replace("\n", newline).encode(encoding))
    document = read_document(file)
    assert document.value == {"name": "café", "list": [1, {"deep": 1000}]}
    assert [(Location(document, path)).line for path in [("name",), ("list", 0), ("list", 1, "deep")]] == [2, 4, 5]
    span = document.spans["list", 1, "deep"]
    assert document.text[span.start : span.end] == "1e3"


def test_another_encoding_is_named(tmp_path):
    (tmp_path / "a.json").write_bytes('{\n"name": "café"}'.encode("cp1252"))
    with pytest.raises(InvalidSolution, match=r"a\.json:2: This is not UTF-8 text"):
        read_document(tmp_path / "a.json")


words = st.text("abc xyz-é", min_size=1)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | words,
    lambda inner: st.lists(inner) | st.dictionaries(words, inner),
    max_leaves=8,
)


@given(st.dictionaries(words, values, min_size=1, max_size=4))
def test_every_syntax_gives_back_what_its_library_wrote(value):
    for name, dump in [("a.json", json.dumps), ("a.yaml", yaml.safe_dump), ("a.hjson", hjson.dumps)]:
        assert read_document(Path(name), dump(value)).value == value


@given(st.text("{}[]\"':,-&*!<#/\\ \n\ta1e", max_size=30), st.sampled_from(list(TEXTS)))
def test_any_text_is_read_or_refused(text, suffix):
    try:
        assert () in read_document(Path(f"a.{suffix}"), text).spans
    except InvalidSolution as error:
        assert error.mistakes[0].line >= 1


@pytest.mark.parametrize(
    "word", ["no", "on", "yes", "off", "0870", "0o17", "0x1F", "1_000", "12:30", "2024-01-02", "+1"]
)
def test_yaml_leaves_doubtful_words_as_text(word):
    assert read_document(Path("a.yaml"), f"{word}: {word}").value == {word: word}


def test_yaml_merges_anchors_with_own_keys_winning():
    text = "a: &base {x: 1, y: 2}\nb:\n  y: 3\n  <<: *base\nc: !!str 5\n"
    document = read_document(Path("a.yaml"), text)
    assert document.value == {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}, "c": "5"}
    assert not document.mistakes


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.json", '{"o": {"k": 1,\n"k": 2}}'), ("a.yaml", "o: {k: 1,\n  k: 2}"), ("a.hjson", "o: {k: 1\nk: 2}")],
)
def test_a_repeated_key_names_both_lines(name, text):
    (mistake,) = read_document(Path(name), text).mistakes
    assert str(mistake) == f'{name}:2: o: "k" is already given on line 1. Remove or rename one of them.'


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.json", '{\n"a": 1,\n}', "a.json:2: JSON allows no comma after the last entry."),
        ("a.json", '{\n"a": 1\n"b": 2}', "a.json:2: A comma or a closing bracket is missing"),
        ("a.json", '{\n// why\n"a": 1}', "a.json:2: JSON has no comments."),
        ("a.json", "{\u201ca\u201d: 1}", "a.json:1: JSON text stands in straight double quotes."),
        ("a.json", '{"a": "data\\days.csv"}', "a.json:1: A backslash starts an escape"),
        ("a.json", '{"a": [1', "a.json:1: The file ends too early."),
        ("a.json", '{"a": NaN}', "a.json:1: This is not a finite number."),
        ("a.json", '{"a": "\\ud800"}', "a.json:1: This text holds a NUL or half of a surrogate pair."),
        ("a.json", '{"a": ' + "9" * 5000 + "}", "a.json:1: This number is too large."),
        ("a.yaml", "a:\n\tb: 1", "a.yaml:2: YAML is indented with spaces."),
        ("a.yaml", "a: 1\n---\nb: 2", "a.yaml:3: A second YAML document starts here."),
        ("a.yaml", "a: !!python/name:os.getcwd", "a.yaml:1: The tag"),
        ("a.yaml", "a: &a [*a]", "a.yaml:1: No &a is complete above."),
        ("a.hjson", "{\na: {b: text}\n}", "takes any } or ] with it"),
        ("a.hjson", "a: 1 /* open", "a.hjson:1: The file ends inside a comment"),
    ],
    ids=lambda value: value[:20],
)
def test_a_syntax_error_names_its_line_and_mend(name, text, expected):
    assert expected in refusal(name, text)


@pytest.mark.parametrize("suffix", TEXTS)
@pytest.mark.parametrize("depth", [70, 100_000])
def test_deep_nesting_is_refused(suffix, depth):
    assert "nested more than 64 levels" in refusal(f"a.{suffix}", "[" * depth + "]" * depth)


def test_aliases_count_as_what_they_stand_for():
    levels = [f"l{level}: &l{level} [{', '.join([f'*l{level - 1}'] * 9)}]" for level in range(1, 12)]
    assert "more than 200,000 values" in refusal("a.yaml", "\n".join(["l0: &l0 x", *levels]))


def test_a_huge_file_is_refused(tmp_path):
    (tmp_path / "a.json").write_bytes(b" " * (5 << 20))
    with pytest.raises(InvalidSolution, match="over 4 MiB"):
        read_document(tmp_path / "a.json")


def test_units():
    assert [Duration.parse(it) for it in (2, 0.5, "500ms", "2s", "1.5 m", "1h", "3")] == [2, 0.5, 0.5, 2, 90, 3600, 3]
    assert [Size.parse(it) for it in ("512Mi", "1.5GiB", "500MB", 10)] == [512 << 20, 3 << 29, 500_000_000, 10]
    for wrong in (-1, True, "soon", "2 weeks", "1,5s"):
        with pytest.raises(ValueError, match="Expected a duration"):
            Duration.parse(wrong)
