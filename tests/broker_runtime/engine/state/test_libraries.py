"""Usual bricks need no change. Each client is real, has dummy credentials, and knows only a server on loopback."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from broker_runtime.engine.state.errors import Unsaveable
from tests.broker_runtime.builtin.sql.conftest import mariadb, postgresql  # noqa: F401
from tests.broker_runtime.engine.state.lives import brick

KEY = "dummy-k3y-of-the-test"


class Answers(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.dumps({"data": [], "choices": [{"message": {"role": "assistant", "content": "hi"}}]}).encode()
        body = b"" if self.command == "PUT" else body
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Set-Cookie", "visit=1")
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Answers) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(autouse=True)
def nothing_but_loopback(monkeypatch):
    settings = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "eu-west-1", "NO_PROXY": "127.0.0.1"}
    for name, value in (settings | {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": KEY}).items():
        monkeypatch.setenv(name, value)


# One node, which passes its input on.
ONNX = bytes.fromhex(
    "08083a370a100a017812017922084964656e746974791201675a0f0a0178120a0a08080112040a020801620f0a0179120a0a08080112040a"
    "02080142040a00100d"
)
CHAT = "self.it.chat.completions.create(model='m', messages=[])"
NO_DATA = {
    "requests": ("requests.Session()", "self.it.get(URL, headers={'key': KEY})"),
    "urllib3": ("urllib3.PoolManager()", "self.it.request('GET', URL)"),
    "http.client": ("http.client.HTTPConnection(URL[7:])", "self.it.request('GET', '/'); self.it.getresponse().read()"),
    "httpx": ("httpx.Client(base_url=URL, headers={'key': KEY})", "self.it.get('/')"),
    "openai": ("openai.OpenAI(api_key=KEY, base_url=URL)", CHAT),
    "openai.types": (
        "openai.OpenAI(api_key=KEY, base_url=URL).chat.completions",
        "self.it.create(model='m', messages=[])",
    ),
    "boto3": ("boto3.client('s3', endpoint_url=URL)", "self.it.put_object(Bucket='abc', Key='k')"),
    "boto3.session": ("boto3.Session().resource('s3', endpoint_url=URL).Bucket('abc')", "self.it.put_object(Key='k')"),
    "redis": ("redis.Redis('127.0.0.1', 1, password=KEY)", "self.it.get_encoder()"),
    "sqlalchemy": ("sqlalchemy.create_engine('sqlite:///a.db')", "self.it.connect().close()"),
    "sqlalchemy.orm": (
        "sqlalchemy.orm.Session(sqlalchemy.create_engine('sqlite:///a.db'))",
        "self.it.execute(sqlalchemy.text('select 1'))",
    ),
    "duckdb": ("duckdb.connect('a.duckdb')", "self.it.execute('create or replace table t(a int)')"),
    "grpc": ("grpc.insecure_channel(URL[7:]).unary_unary('/a/b')", "pass"),
    "paho.mqtt.client": ("paho.mqtt.client.Client(paho.mqtt.client.CallbackAPIVersion.VERSION2)", "pass"),
    "jinja2": ("jinja2.Environment().from_string('{{ n }}')", "self.it.render(n=n)"),
    "prometheus_client": ("prometheus_client.Counter('n', '', registry=None)", "self.it.inc()"),
    "onnxruntime": (
        f"onnxruntime.InferenceSession({ONNX!r}, providers=['CPUExecutionProvider'])",
        "self.it.run(None, {'x': [1.0]})",
    ),
    "tokenizers": ("tokenizers.Tokenizer(tokenizers.models.WordLevel({'a': 0}, 'a')).compile()", "self.it.encode('a')"),
}


def counts_on(live, code):
    first = live(code)
    assert first.feed(0) == [1], first.output.letters
    saved = first.save()
    assert first.names == ["self.n"] and KEY.encode() not in saved.state
    assert live(code, saved).feed(0) == [2]


@pytest.mark.parametrize("when", ["in setup", "at first use"])
@pytest.mark.parametrize("module", NO_DATA)
def test_a_client_is_made_anew_beside_the_state(live, url, module, when):
    if module == "onnxruntime" and sys.version_info >= (3, 15):
        pytest.skip("onnxruntime has no wheel for this Python")
    make, use = NO_DATA[module]
    setup = f"self.n, self.it = 0, {make if when == 'in setup' else None}"
    process = f"if self.it is None:\n    self.it = {make}\n{use}\nself.n += 1\nreturn self.n"
    counts_on(live, brick(setup, process, f"import {module}\nURL, KEY = {url!r}, {KEY!r}"))


@pytest.mark.parametrize(
    ("make", "use"),
    [
        ("aiohttp.ClientSession()", "await (await self.it.get(URL)).read()"),
        ("httpx.AsyncClient()", "await self.it.get(URL)"),
        ("openai.AsyncOpenAI(api_key='dummy', base_url=URL)", f"await {CHAT}"),
    ],
)
def test_so_is_an_asynchronous_one(live, url, make, use):
    setup = f"self.n, self.it, self.room = 0, {make}, asyncio.Semaphore(2)"
    code = brick(setup, f"{use}; self.n += 1; return self.n", f"import asyncio, aiohttp, httpx, openai\nURL = {url!r}")
    counts_on(live, code.replace("def ", "async def "))


PSYCOPG = "import psycopg; self.n, self.it = 0, psycopg.connect(%r); self.rows = self.it.cursor()"


def test_so_is_a_connection_to_postgresql_unless_it_has_not_committed(live, postgresql):  # noqa: F811
    counts_on(live, brick(PSYCOPG % postgresql.url, "self.rows.execute('select 1'); self.n += 1; return self.n"))
    life = live(
        brick(PSYCOPG % postgresql.url, "self.it.commit() if n else self.rows.execute('create temp table t()')")
    )
    life.feed(0)
    with pytest.raises(Unsaveable, match=r"self\.it cannot be saved \(it has changes that are not committed"):
        life.save()
    life.feed(1)
    life.save()


def test_so_is_a_connection_to_mysql(live, mariadb):  # noqa: F811
    url = urlsplit(mariadb.url)
    login = {"host": url.hostname, "port": url.port, "user": url.username, "password": unquote(url.password or "")}
    setup = f"import pymysql; self.n, self.it = 0, pymysql.connect(**{login}); self.rows = self.it.cursor()"
    counts_on(live, brick(setup, "self.rows.execute('select 1'); self.n += 1; return self.n"))


def test_what_a_client_has_answered_is_data(live, url):
    setup = f"self.it, self.said = openai.OpenAI(api_key='dummy', base_url={url!r}), []"
    process = f"self.said.append({CHAT}.choices[0].message); return [it.content for it in self.said]"
    first = live(code := brick(setup, process, "import openai"))
    first.feed(0)
    assert live(code, first.save()).feed(0) == [["hi", "hi"]]


@pytest.mark.parametrize(
    ("module", "make", "use"),
    [
        ("duckdb", "duckdb.connect()", "self.it.execute('create table t(a int)')"),
        ("duckdb", "None", "duckdb.execute('create table t(a int)')"),
        ("sqlalchemy", "sqlalchemy.create_engine('sqlite://')", "self.it.connect()"),
        (
            "sqlalchemy",
            "sqlalchemy.create_engine('sqlite:///a.db').connect(); self.it.exec_driver_sql('create table t(a)')",
            "self.it.exec_driver_sql('insert into t values (1)')",
        ),
        ("pyarrow.parquet", "pyarrow.parquet.ParquetWriter('a.parquet', pyarrow.schema([('a', 'int8')]))", "pass"),
    ],
)
def test_a_librarys_object_that_holds_data_is_named(live, module, make, use):
    life = live(brick(f"self.it = {make}", use, f"import {module}"))
    life.feed(0)
    with pytest.raises(Unsaveable, match=r"^(self\.it|duckdb\.default_connection) cannot be saved"):
        life.save()
    __import__("duckdb").execute("drop table if exists t")


def test_a_served_flow_with_nothing_to_lose_makes_an_unknown_object_anew(live):
    life = live(brick("import zlib; self.it = zlib.compressobj()", "return n"), remakes_unknown=True)
    assert life.feed(1) == [1] and life.save().state == b""


@pytest.mark.parametrize(
    ("module", "make", "use"),
    [
        ("pandas", "pandas.DataFrame({'a': [0]})", "self.it.loc[0, 'a'] += 1; return int(self.it.a[0])"),
        ("sortedcontainers", "sortedcontainers.SortedDict()", "self.it[len(self.it)] = 0; return len(self.it)"),
        ("sortedcontainers", "sortedcontainers.SortedList()", "self.it.add(0); return len(self.it)"),
    ],
)
def test_a_librarys_data_is_saved(live, module, make, use):
    first = live(code := brick(f"self.it = {make}", use, f"import {module}"))
    first.feed(0)
    assert live(code, first.save()).feed(0) == [2]
