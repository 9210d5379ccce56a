import pytest

from broker_runtime.data.blueprint import Mount
from broker_runtime.engine.placement import Placement
from composer.check.mounts import mount_for

TARGET = "/data/c/path"


@pytest.mark.parametrize(
    ("path", "writable", "source", "target", "rest"),
    [
        ("data/a.csv.gz", False, "data/a.csv.gz", f"{TARGET}/a.csv.gz", ""),
        ("/srv/data/", False, "/srv/data", f"{TARGET}/data", ""),
        ("..", False, "..", TARGET, ""),
        ("data/20*/**/*.csv", False, "data", TARGET, "20*/**/*.csv"),
        ("${DIR:-a/b}/x.csv", False, "${DIR:-a/b}/x.csv", f"{TARGET}/x.csv", ""),
        ("${FILE:-a/b.gz}", False, "${FILE:-a/b.gz}", f"{TARGET}/b.gz", ""),
        ("data/${DAY}.csv", False, "data", TARGET, "${DAY}.csv"),
        ("out/x.csv", True, "out", TARGET, "x.csv"),
        ("x.csv", True, ".", TARGET, "x.csv"),
        ("/x.csv", True, "/", TARGET, "x.csv"),
    ],
)
def test_a_mount_holds_no_more_than_is_needed(tmp_path, path, writable, source, target, rest):
    assert mount_for(tmp_path, "c", "path", path, writable) == Mount("path", source, target, rest, writable)


def test_a_sqlite_file_is_mounted_with_its_log_and_may_be_shared(bench):
    bench.write("db/a.db", b"")
    url = {"url": "sqlite:///db/a.db"}
    components = {"rows": {"broker": "sql", "table": "a"} | url, "out": {"sink": "sql", "table": "b"} | url}
    rows, out = bench.plan(components, ["rows -> out"]).blueprint.nodes
    assert Placement().settings_of(rows)["url"] == "sqlite:////data/rows/url/a.db"
    assert [(mount.source, mount.writable) for mount in rows.mounts + out.mounts] == [("db", False), ("db", True)]


def test_variables_stay_unfilled_and_unchecked(bench):
    days = {"broker": "csv", "path": "${DATA}/absent.csv", "skip_rows": "${SKIP:-1}"}
    node = bench.plan({"days": days, "out": bench.OUT}, ["days -> out"]).blueprint.node("days")
    assert node.settings == {"path": "${DATA}/absent.csv", "skip_rows": "${SKIP:-1}"}


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        ({"broker": "cvs"}, 'There is no broker "cvs". Did you mean "csv"?'),
        ({"broker": "csv", "path": "data/days.csv", "env": {"A": "${B-c}"}}, "A variable is written ${NAME} or"),
        ({"broker": "csv"}, 'The csv broker needs "path".'),
        ({"broker": "csv", "pth": "a"}, '"pth" is not a key of the csv broker. Did you mean "path"?'),
        ({"broker": "csv", "path": "Data/day.csv"}, 'There is no Data/day.csv. Did you mean "data/days.csv"?'),
        ({"broker": "csv", "path": "data/days.csv", "header": "no"}, 'Expected true or false, but got "no".'),
        ({"broker": "csv", "path": "data/days.csv", "encoding": "x"}, '"x" is not an encoding.'),
        ({"broker": "csv", "path": "data/days.csv", "replicas": {"max": 2}}, "These cannot follow the load"),
        ({"broker": "csv", "path": "data/days.csv", "lateness": 2}, 'This needs "event_time"'),
    ],
)
def test_wrong_settings(bench, days, expected):
    assert expected in bench.mistake({"days": days, "out": bench.OUT}, ["days -> out"])


@pytest.mark.parametrize(
    ("source", "path", "expected"),
    [
        ("data/days.csv", "./data/../data/days.csv", "days reads data/days.csv, which this output would change."),
        ("data/*.csv", "data/new.csv", "days reads data/*.csv"),
        ("**/*.csv", "out/new.csv", "days reads **/*.csv"),
        ("data", "data/new.csv", "days reads data,"),
        ("data/days.csv", "out/OUT.jsonl", "out writes out/OUT.jsonl too."),
        ("data/days.csv", "solution.json", "is part of the solution"),
        ("data/days.csv", "same.py/x.csv", "same.py is not a folder"),
        ("data/days.csv", ".", "This folder holds the solution itself."),
    ],
)
def test_a_sink_may_not_destroy_anything(bench, source, path, expected):
    copy = {"sink": "jsonl" if ".json" in path else "csv", "path": path}
    components = {"days": {"broker": "csv", "path": source}, "out": bench.OUT, "copy": copy}
    assert expected in bench.mistake(components, ["days -> out", "days -> copy"])


@pytest.mark.parametrize(
    "keys",
    [
        {"url": "postgresql://me:hunter2@db/shop"},
        {"url": "postgresql://me:hun/ter2@db/shop"},
        {"url": "postgresql://me:${PASSWORD:-hunter2}@db/shop"},
        {"url": "jdbc:mysql://db/shop?user=me&password=hunter2"},
        {"password": "hunter2"},
        {"env": {"HF_TOKEN": "hunter2"}},
    ],
)
def test_a_written_secret_is_refused_and_not_repeated(bench, keys):
    rows = {"broker": "sql", "url": "postgresql://db/shop", "table": "a"} | keys
    mistake = bench.mistake({"rows": rows, "out": bench.OUT}, ["rows -> out"])
    assert "A secret written here would be stored in the blueprint. Write ${" in mistake
    assert "ter2" not in mistake


def test_what_only_looks_like_a_secret_passes(bench):
    bench.write("b.py", "def process(packet, **options): pass")
    options = {
        "pad_token": "<pad>",
        "max_tokens": 5,
        "password_field": "pw",
        "url": "https://example.invalid:8443/@me",
        "database": "postgresql://me:${PASSWORD}@db/shop",
        "headers": {"Authorization": "Bearer ${TOKEN}"},
    }
    assert bench.plan(*bench.around(options=options)).blueprint.node("b").settings == options
    assert "Write ${API_KEY}" in bench.mistake(*bench.around(options={"service": {"apiKey": "abc"}}))


def test_a_plugin_from_another_package_requires_that_package(bench, monkeypatch):
    bench.write("site/once-1.2.dist-info/METADATA", "Metadata-Version: 2.1\nName: once\nVersion: 1.2\n")
    bench.write("site/once-1.2.dist-info/entry_points.txt", "[composer.sinks]\nonce = once_sink:Once\n")
    bench.write(
        "site/once_sink.py",
        """
        from broker_runtime.api.plugin import Settings, Sink
        class Once(Sink):
            SETTINGS, ADDS = Settings, False
            requirements = classmethod(lambda cls, settings: ["six"])
        """,
    )
    monkeypatch.syspath_prepend(bench.root / "site")
    out = {"out": {"sink": "once"}}
    assert bench.plan({"days": bench.DAYS} | out, ["days -> out"]).parts["out"].requirements == ("six", "once==1.2")
    live = {"feed": {"brick": "same.py", "live": True}}
    assert "writes its output once, at the end, but feed is live" in bench.mistake(live | out, ["feed -> out"])
