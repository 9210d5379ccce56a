import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from composer.errors import InvalidSolution, UsageError
from composer.spec.document import read_document
from composer.spec.editing import Editor

JSON = """{
  "name": "weather",
  "components": {
    "days":  {"broker": "csv", "path": "d.csv", "mapping": {}},
    "grade": {"brick": "g.py", "options": {"limit": 30.0, "é😀": [1, 2]}}
  },
  "connections": [
    "days -> grade",
    {"from": "grade.hot", "to": "hot"}
  ]
}
"""
YAML = """# note 1
name: weather  # on name

components:
  # note 2
  days:
    broker: csv
    query: |
      select 1
      from t
    mapping:
  # note 3
  grade: {brick: g.py, options: {limit: 30.0, é😀: [1, 2]}}
connections:
- days -> grade  # on a chain
# note 4
- from: grade.hot
  to: 'hot'
# note 5
"""
HJSON = """// note 1
{
  name: weather
  components: {
    # note 2
    days: {
      broker: csv
      query:
        '''
        select 1
        from t
        '''
      mapping: {}
    }
    /* note 3 */
    grade: {brick: "g.py", options: {limit: 30, "é😀": [1, 2,]}}, // on grade
  }
  connections: [
    days -> grade
    # note 4
    {from: "grade.hot", to: "hot"}
  ]
}
# note 5
"""
TEXTS = [
    (".json", JSON),
    (".json", json.dumps(json.loads(JSON), indent="\t")),
    (".json", json.dumps(json.loads(JSON), separators=(",", ":"))),
    (".yaml", YAML),
    (".yaml", YAML.replace("\n", "\r\n")),
    (".yaml", JSON),
    (".hjson", HJSON),
    (".hjson", HJSON.replace("\n", "\r\n")),
    (".hjson", "# note 1\nname: weather\ncomponents: {}\nconnections: [\n]"),
]

words = st.sampled_from(["no", "1", "a b", "a: b", "x #y", "a\nb\n", " a\n\nb", "${A:-b}", "", "<<x", "*a", "'", "a,b"])
texts = words | st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0<"), max_size=6)
scalars = st.none() | st.booleans() | st.integers(-(10**20), 10**20) | st.sampled_from([0.5, 1e-7, 2.0]) | texts
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2))


def editor(suffix, text):
    return Editor(Path("solution" + suffix), text)


def places(value, path=()):
    yield path, value
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield from places(value[key], (*path, key))


def comments_outside(text, suffix, path):
    _, start, end = read_document(Path("s" + suffix), text).spans[path]
    key = text.rfind(str(path[-1]), 0, start) if suffix == ".yaml" and isinstance(path[-1], str) else start
    return re.findall(r"note \d", text[: max(key, 0)] + text[end:])


@pytest.mark.parametrize(("suffix", "text"), TEXTS, ids=range(len(TEXTS)))
@settings(max_examples=25)
@given(data=st.data())
def test_any_edits_mean_what_was_asked_and_keep_order_and_other_comments(suffix, text, data):
    edited = editor(suffix, text)
    model = json.loads(json.dumps(edited.get(())))
    for _ in range(4):
        known = dict(places(model))
        if len(known) == 1:
            break
        path = data.draw(st.sampled_from(list(known)[1:]))
        holder, key = known[path[:-1]], path[-1]
        kept = comments_outside(edited.text, suffix, path)
        action, value, name = data.draw(st.tuples(st.sampled_from(["set", "add", "remove", "rename"]), values, texts))
        if action == "add" and isinstance(known[path], dict | list):
            kept = kept if name in known[path] else re.findall(r"note \d", edited.text)
            if isinstance(known[path], list):
                edited.append(path, value)
                known[path].append(value)
            else:
                edited.set((*path, name), value)
                known[path][name] = value
        elif action == "remove":
            edited.remove(path)
            del holder[key]
        elif action == "rename" and isinstance(holder, dict) and name not in holder:
            edited.rename(path, name)
            for old in list(holder):
                holder[name if old == key else old] = holder.pop(old)
        else:
            edited.set(path, value)
            holder[key] = value
        read = editor(suffix, edited.text).get(())
        assert read == model
        assert list(dict(places(read))) == list(dict(places(model)))
        assert set(kept) <= set(re.findall(r"note \d", edited.text))
        assert "\r\n" not in text or not re.search(r"(?<!\r)\n", edited.text)


@pytest.mark.parametrize(("suffix", "text"), TEXTS[:-1], ids=range(len(TEXTS) - 1))
@settings(max_examples=15)
@given(value=values)
def test_adding_and_removing_gives_back_every_byte(suffix, text, value):
    for path in [("new",), ("components", "new"), ("components", "grade", "options", "new"), ("connections", 2)]:
        edited = editor(suffix, text)
        edited.set(path, value)
        edited.remove(path)
        assert edited.text == text


@pytest.mark.parametrize(
    ("suffix", "text", "path", "value", "old", "new"),
    [
        (".json", JSON, ("components", "grade", "options", "limit"), 5, "30.0", "5"),
        (".json", JSON, ("components", "grade", "options", "limit"), 30, "", ""),
        (".json", JSON, ("components", "days", "mapping", "a"), "b", '"mapping": {}', '"mapping": {"a": "b"}'),
        (".json", JSON, ("components", "o"), {"sink": "csv"}, "2]}}\n", '2]}},\n    "o": {"sink": "csv"}\n'),
        (".yaml", YAML, ("name",), "no", "weather  #", '"no"  #'),
        (".yaml", YAML, ("components", "days", "mapping", "a"), "b", "mapping:\n", "mapping:\n      a: b\n"),
        (
            ".yaml",
            YAML,
            ("components", "days", "query"),
            "a\nb",
            "|\n      select 1\n      from t",
            "|-\n      a\n      b",
        ),
        (".yaml", YAML, ("connections", 2), "a -> b", "'hot'\n", "'hot'\n- a -> b\n"),
        (".hjson", HJSON, ("components", "days", "path"), "p", "mapping: {}\n", 'mapping: {}\n      path: "p"\n'),
        (".yaml", "# mine\n", ("components", "a"), {"sink": "csv"}, "\n", "\ncomponents:\n  a:\n    sink: csv\n"),
        (".json", '{\n  "a": []\n}', ("a", 0), "x", "[]", '[\n    "x"\n  ]'),
    ],
    ids=range(11),
)
def test_an_edit_changes_only_its_own_place(suffix, text, path, value, old, new):
    edited = editor(suffix, text)
    edited.set(path, value)
    assert edited.text == text.replace(old, new)


def test_what_an_anchor_shares_is_overridden_and_never_changed_for_all():
    text = "a: &base\n  size: 1\nb:\n  <<: *base\nc: *base\n"
    edited = editor(".yaml", text)
    with pytest.raises(InvalidSolution, match=r"solution.yaml:2: a.size: .* A YAML anchor may share it"):
        edited.set(("a", "size"), 2)
    edited.set(("b", "size"), 3)
    edited.set(("c", "size"), 4)
    assert edited.text == "a: &base\n  size: 1\nb:\n  <<: *base\n  size: 3\nc:\n  size: 4\n"


def test_a_key_is_not_renamed_onto_another():
    with pytest.raises(UsageError, match='There already is a "grade"'):
        editor(".json", JSON).rename(("components", "days"), "grade")
