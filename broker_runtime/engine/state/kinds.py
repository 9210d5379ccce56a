"""What is known for certain about classes that are not the user's. No library is imported to find out."""

import enum
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from functools import cache
from types import BuiltinFunctionType, SimpleNamespace
from typing import TypeVar

T = TypeVar("T")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
CONTAINERS = frozenset({dict, list, set, deque, OrderedDict, defaultdict, Counter})

_VALUE_PACKAGES = _words("datetime decimal fractions ipaddress pathlib uuid zoneinfo")
_VALUES = _words(
    "builtins.range builtins.slice builtins.ellipsis builtins.NotImplementedType re.Pattern numpy.generic numpy.dtype"
)
_GENERATORS = _words("random.Random numpy.Generator numpy.RandomState numpy.BitGenerator faker.Faker")

# Nothing of these holds data of the brick's.
_SERVICE_PACKAGES = _words(
    "__future__ _thread _typing abc argparse jinja2 jsonschema logging loguru onnxruntime opentelemetry "
    "prometheus_client rich select selectors sentencepiece sentry_sdk socket socketserver ssl statsd structlog "
    "subprocess tenacity threading tiktoken tokenizers tqdm typing typing_extensions ctranslate2 openvino tensorrt"
)
_SERVICES = _words(
    "_io._IOBase _socket.socket _csv.writer _struct.Struct csv.DictWriter os._Environ tempfile._TemporaryFileWrapper "
    "tempfile.TemporaryDirectory contextlib.ExitStack contextlib.AsyncExitStack concurrent.Executor "
    "multiprocessing.Pool multiprocessing.BaseProcess multiprocessing.BaseContext multiprocessing.SemLock "
    "multiprocessing.Event multiprocessing.Queue multiprocessing.SimpleQueue multiprocessing._ConnectionBase "
    "asyncio.AbstractEventLoop asyncio._LoopBoundMixin asyncio.StreamReader asyncio.StreamWriter asyncio.Runner "
    "_asyncio.Task zipfile.ZipFile tarfile.TarFile json.JSONEncoder json.JSONDecoder builtins.code "
    "builtins.member_descriptor builtins.getset_descriptor types.GenericAlias types.UnionType numpy.ufunc "
    "ctypes.CDLL msgspec.Encoder msgspec.Decoder pydantic.TypeAdapter transformers.PreTrainedTokenizerBase "
    "openai.BaseClient anthropic.BaseClient redis.Redis redis.RedisCluster boto3.ServiceResource "
    "fsspec.AbstractFileSystem pyarrow.FileSystem elasticsearch.Elasticsearch minio.Minio smtplib.SMTP ftplib.FTP "
    "imaplib.IMAP4 pymongo.Database pymongo.Collection neo4j.Driver cassandra.Cluster sqlalchemy.sessionmaker "
    "re.Match posix.DirEntry posix.ScandirIterator _csv.Dialect "
    "cryptography.Fernet openai.SyncAPIResource openai.AsyncAPIResource anthropic.SyncAPIResource "
    "anthropic.AsyncAPIResource"
)
# Their clients hold none, though their answers do.
_CLIENT_PACKAGES = _words(
    "aioboto3 aiobotocore aiohttp aiokafka aiomysql anthropic asyncpg azure boto3 botocore cassandra cimpl "
    "clickhouse_connect clickhouse_driver cohere confluent_kafka docker elasticsearch google groq grpc http httpcore "
    "httpx httpx2 huggingface_hub influxdb_client kafka kubernetes mistralai motor mysql MySQLdb nats ollama openai "
    "opensearchpy oracledb paho paramiko pika psycopg psycopg2 psycopg_pool pymemcache pymongo pymssql pymysql pyodbc "
    "redis requests slack_sdk snowflake sqlalchemy sqlite3 urllib urllib3 valkey websocket websockets zmq"
)
_CLIENT = re.compile(
    r"(client|session|connection|connector|pool|poolmanager|engine|cursor|channel|multicallable|producer|adapter"
    r"|transport|socket|openerdirector)$",
    re.IGNORECASE,
)
# They hold none unless the code trains them.
_MODEL_PACKAGES = _words(
    "catboost diffusers fasttext flair keras lightgbm llama_cpp sentence_transformers spacy stanza tensorflow "
    "ultralytics whisper xgboost"
)
_MODELS = _words("sklearn.BaseEstimator torch.Module transformers.Pipeline transformers.ProcessorMixin")

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def by_class(question: Callable[[type], T]) -> Callable[[type], T]:
    """Remembers the answer for each class."""
    return cache(question)


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def name_of(kind: type) -> str:
    """Such as "requests.Session", wherever in its package the class lies."""
    return f"{package_of(kind)}.{kind.__name__}"


@by_class
def lineage(kind: type) -> frozenset[str]:
    return frozenset(map(name_of, kind.__mro__))


@by_class
def is_value(kind: type) -> bool:
    """Its objects never change, and have no identity that matters."""
    if kind in SCALARS or issubclass(kind, enum.Enum):
        return True
    return not _VALUES.isdisjoint(lineage(kind)) or any(package_of(it) in _VALUE_PACKAGES for it in kind.__mro__)


@by_class
def is_random_generator(kind: type) -> bool:
    return not _GENERATORS.isdisjoint(lineage(kind))


@by_class
def is_resource(kind: type) -> bool:
    """A file, lock, logger, connection or client: `setup` opens it anew, and nothing is lost."""
    if not lineage(kind).isdisjoint(("_io.StringIO", "_io.BytesIO", "_thread._local", "asyncio.Queue")):
        return False
    if package_of(kind) in _SERVICE_PACKAGES or name_of(kind) == "random.SystemRandom":
        return True
    if package_of(kind).startswith(("fake", "mock")):
        return False  # such as fakeredis, a client that is its own server
    clients = (it for it in kind.__mro__ if package_of(it) in _CLIENT_PACKAGES and _CLIENT.search(it.__name__))
    return not _SERVICES.isdisjoint(lineage(kind)) or any(clients)


def is_from_client_package(kind: type) -> bool:
    return package_of(kind) in _CLIENT_PACKAGES


@by_class
def is_model(kind: type) -> bool:
    return package_of(kind) in _MODEL_PACKAGES or not _MODELS.isdisjoint(lineage(kind))


@by_class
def is_plain(kind: type) -> bool:
    """All that its objects hold is in their attributes and, for a container, in their items."""
    return all(it in CONTAINERS or it in (object, SimpleNamespace) or _is_python(it) for it in kind.__mro__)


def pickling_hooks(kind: type) -> list[object]:
    """The methods by which the class says how it is saved."""
    bases = [it for it in kind.__mro__ if it not in CONTAINERS and it not in (object, SimpleNamespace)]
    return [
        vars(it)[name] for it in bases for name in ("__getstate__", "__reduce__", "__reduce_ex__") if name in vars(it)
    ]


def _is_python(kind: type) -> bool:
    if name_of(kind) == "typing.Generic":
        return True
    is_heap_type = kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    has_attributes = "__slots__" in vars(kind) or kind.__dictoffset__ != 0
    return is_heap_type and has_attributes and not isinstance(vars(kind).get("__new__"), BuiltinFunctionType)
