"""Takes requests over HTTP and gRPC. Its callers wait for answers, so `serving` runs it, and nothing reads it."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta

from broker_runtime.api.plugin import Broker, Chunk, Settings
from broker_runtime.errors import RunError
from broker_runtime.units import Period, Size

MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+(;[ -~]*)?", re.ASCII)


class BodySize(Size):
    LEAST, MOST = 1, 64 << 20
    WANTED = 'a size of up to "64Mi", such as "500kB", "4Mi" or a number of bytes'


class EndpointSettings(Settings, kw_only=True, frozen=True):
    port: Annotated[int, Meta(ge=1, le=65535, description="The port for HTTP.")] = 8080
    route: Annotated[
        str, Meta(description='The path to call, such as "/v1/embeddings". Endpoints with different ones share a port.')
    ] = "/"
    grpc_port: Annotated[int, Meta(ge=0, le=65535, description="The port for gRPC; with 0, there is none.")] = 0
    host: Annotated[
        str, Meta(min_length=1, description="Where `compose run` listens. Containers publish the port.")
    ] = "127.0.0.1"
    token: Annotated[
        str | None, Meta(description="The callers' token, as a ${VARIABLE}. By default, `compose token` shows one.")
    ] = None
    public: Annotated[bool, Meta(description="Answer anyone, with no token.")] = False
    cert_file: Annotated[str, Meta(description="The certificate chain, in PEM, with which to serve TLS.")] = ""
    key_file: Annotated[str, Meta(description="The private key of that certificate, in PEM.")] = ""
    cors: Annotated[
        list[str], Meta(description='The origins whose pages may call it, such as "https://example.com", or "*".')
    ] = []
    content_type: Annotated[
        str, Meta(description='Send replies as they are, with this type, such as "image/png", and not as JSON.')
    ] = ""
    format: Annotated[
        Literal["json", "openai-chat", "openai-embeddings"], Meta(description="The API that callers speak.")
    ] = "json"
    timeout: Annotated[
        Period, Meta(description="How long a caller waits for its answer, or for the next part of a stream.")
    ] = Period.default(30)
    max_wait: Annotated[
        Period | None, Meta(description="How long a request may queue before it is refused. By default, `timeout`.")
    ] = None
    max_body: Annotated[BodySize, Meta(description="The largest request, up to 64 MiB.")] = BodySize.default(4 << 20)
    max_pending: Annotated[int, Meta(ge=1, description="How many callers may wait before more are refused.")] = 1024
    reply_early: Annotated[
        bool, Meta(description="Reply before a checkpoint, though a crash may then undo an answered request.")
    ] = False

    def __post_init__(self) -> None:
        if self.public and self.token is not None:
            raise ValueError('A "public" endpoint asks for no "token". Remove one of the two.')
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError('TLS needs both "cert_file" and "key_file".')
        if not re.fullmatch(r"/|(/[\w.~:@-]+)+", self.route, re.ASCII):
            raise ValueError('The "route" must be a path with no slash at its end, such as "/v1/embeddings".')
        if self.route.rpartition("/")[2] in ("all", "health", "openapi.json"):
            raise ValueError('An endpoint has its own "all", "health" and "openapi.json". Choose another "route".')
        if self.content_type and not MEDIA_TYPE.fullmatch(self.content_type):
            raise ValueError('The "content_type" must be a media type, such as "image/png".')
        if self.content_type and self.format != "json":
            raise ValueError('The "format" decides how replies are written. Remove "content_type".')
        for origin in self.cors:
            if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[a-z0-9.:\[\]_-]+", origin):
                raise ValueError(f'"{origin}" in "cors" is no origin. Write it as "https://example.com", with no path.')


class EndpointBroker(Broker[EndpointSettings]):
    """Listens for requests, each of which becomes a packet."""

    SETTINGS = EndpointSettings
    PATHS = ("cert_file", "key_file")
    REPLAYS = False
    REPLICABLE = True

    @classmethod
    def requirements(cls, settings: EndpointSettings) -> list[str]:
        return ["httptools>=0.6.4", "uvloop>=0.21"]

    @classmethod
    def is_live(cls, settings: EndpointSettings) -> bool:
        return True

    def read(self, position: Any) -> Iterator[Chunk]:
        raise RunError("An endpoint has no records of its own. Run the solution, and call it.")


PLUGIN = EndpointBroker
