"""Fetches records from a JSON API, page by page, once or again and again."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Literal
from urllib.parse import unquote_plus, urlencode, urljoin, urlsplit

from msgspec import Meta

from broker_runtime.api.plugin import Broker, Chunk, Context, Settings
from broker_runtime.api.types import Type
from broker_runtime.builtin.net.http import REQUIREMENTS, Answer, Client, HttpSettings, origin
from broker_runtime.builtin.net.waiting import idle_until, meanwhile
from broker_runtime.encoding import json_text
from broker_runtime.encoding.json_values import decode_json
from broker_runtime.errors import RunError
from broker_runtime.mapping import Mapper, table_of_records
from broker_runtime.system.text import without_mark
from broker_runtime.units import Period

MOST_RECORDS = 5000
ABSENT: Any = object()


class Pages(Settings, kw_only=True, frozen=True):
    by: Annotated[Literal["url", "cursor", "number", "offset"], Meta(description="How the next page is asked for.")]
    next: Annotated[str, Meta(description="The dotted path of the next URL or cursor in an answer.")] = ""
    param: Annotated[str, Meta(description="The query parameter for the cursor, number or offset.")] = ""
    first: Annotated[int, Meta(description="The number of the first page.")] = 1

    def __post_init__(self) -> None:
        if self.by in ("url", "cursor") and not self.next:
            raise ValueError(f'Pages by {self.by} need "next", the path of the next {self.by} in an answer.')
        if self.by != "url" and not self.param:
            raise ValueError(f'Pages by {self.by} need "param", the name of the query parameter.')


class HttpBrokerSettings(HttpSettings, kw_only=True, frozen=True):
    params: Annotated[dict[str, str | int | float], Meta(description="Query parameters.")] = {}
    body: Annotated[Any, Meta(description="JSON to send. With it, the request is a POST.")] = None
    records: Annotated[str, Meta(description="The dotted path of the records in an answer.")] = ""
    pages: Annotated[Pages | None, Meta(description="How to page. A Link header is followed without this.")] = None
    poll: Annotated[Period | None, Meta(description="Fetch again this often.")] = None


class HttpBroker(Broker[HttpBrokerSettings]):
    """Fetches JSON from a URL."""

    SETTINGS = HttpBrokerSettings
    PATHS = ("ca_file",)
    REPLAYS = False

    def __init__(self, settings: HttpBrokerSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.mapper = Mapper(context.takes, context.mapping, source="the answer")
        self.client: Client | None = None

    @classmethod
    def requirements(cls, settings: HttpBrokerSettings) -> list[str]:
        return REQUIREMENTS

    @classmethod
    def is_live(cls, settings: HttpBrokerSettings) -> bool:
        return settings.poll is not None

    def origin(self) -> dict[str, Any]:
        return {key: getattr(self.settings, key) for key in ("url", "params", "body", "records")}

    def discover(self) -> Type | None:
        return table_of_records(self._records(self._fetch(self._first_url())[1]), "the answer")

    def read(self, position: Any) -> Iterator[Chunk]:
        while True:
            began = time.monotonic()
            yield from self._all_pages()
            if self.settings.poll is None:
                return
            yield Chunk([])
            yield from idle_until(began + self.settings.poll, None, self.context)

    def close(self) -> None:
        if self.client:
            self.client.close()

    def _all_pages(self) -> Iterator[Chunk]:
        url: str | None = self._first_url()
        visited, count, previous = set(), 0, None
        while url:
            visited.add(hash(url))
            answer, document = yield from meanwhile(partial(self._fetch, url), self.context)
            records = self._records(document)
            if records and records == previous:
                raise RunError(f'{origin(url)} gives the same page twice, so it ignores how "pages" asks. Check that.')
            for start in range(0, len(records), MOST_RECORDS):
                where = partial(_place, len(visited), start)
                yield self.mapper.records(records[start : start + MOST_RECORDS], where)
            count, previous = count + len(records), records
            url = self._next_url(answer, document, len(visited), count, bool(records))
            if hash(url) in visited:
                if records:
                    raise RunError(f'The pages of {origin(answer.url)} go round in a circle. Check "pages".')
                return

    def _first_url(self) -> str:
        pages = self.settings.pages
        start = (
            {pages.param: pages.first if pages.by == "number" else 0}
            if pages and pages.by in ("number", "offset")
            else {}
        )
        return _with_params(self.settings.url, self.settings.params | start)

    def _next_url(self, answer: Answer, document: Any, fetched: int, count: int, has_records: bool) -> str | None:
        pages = self.settings.pages
        if pages is None:
            return urljoin(answer.url, answer.next_link) if answer.next_link else None
        if pages.by in ("number", "offset"):
            following = pages.first + fetched if pages.by == "number" else count
            return _with_params(self._first_url(), {pages.param: following}) if has_records else None
        found = _at(document, pages.next)
        if found is ABSENT and fetched == 1:
            self.context.log.warning('The first page has no "%s", so it is taken for the only one.', pages.next)
        if found in (ABSENT, None, "", 0, "0"):  # 0 is False too; APIs end with each of these
            return None
        return (
            urljoin(answer.url, str(found))
            if pages.by == "url"
            else _with_params(self._first_url(), {pages.param: found})
        )

    def _fetch(self, url: str) -> tuple[Answer, Any]:
        client = self.client = self.client or Client(self.settings, self.context)
        body = None if self.settings.body is None else json_text.encode(self.settings.body)
        answer = client.request("GET" if body is None else "POST", url, body)
        if answer.status >= 300:
            raise client.refusal(answer)
        try:
            return answer, ABSENT if answer.status == 204 else decode_json(without_mark(answer.body))
        except (ValueError, RecursionError) as error:
            raise RunError(f'The answer of {origin(url)} is not JSON ({error}). Check "url" and "headers".') from None

    def _records(self, document: Any) -> list[Any]:
        if document is ABSENT:
            return []
        found = _at(document, self.settings.records)
        if found is ABSENT:
            keys = f" Its keys are {', '.join(list(document)[:30])}." if isinstance(document, dict) else ""
            raise RunError(f'The answer has nothing at "{self.settings.records}".{keys} Check "records".')
        return found if isinstance(found, list) else [] if found is None else [found]


def _at(document: Any, path: str) -> Any:
    if not path:
        return document
    if not isinstance(document, dict):
        return ABSENT
    first, _, rest = path.partition(".")
    return document[path] if path in document else _at(document.get(first, ABSENT), rest)


def _with_params(url: str, params: dict[str, Any]) -> str:
    parts = urlsplit(url)
    kept = [pair for pair in parts.query.split("&") if unquote_plus(pair.partition("=")[0]) not in params]
    return parts._replace(query="&".join(filter(None, [*kept, urlencode(params)]))).geturl()


def _place(page: int, start: int, row: int) -> str:
    return f"page {page}, record {start + row + 1}"


PLUGIN = HttpBroker
