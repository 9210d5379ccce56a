"""Bodies that are not JSON: a form with files, or the bytes of one file."""

from collections.abc import Iterator
from email.message import Message
from email.parser import HeaderParser
from email.utils import collapse_rfc2231_value
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from broker_runtime.api.types import ANY, Type
from broker_runtime.serving.endpoint.refusal import Refusal

FORM = b"multipart/form-data"
MOST_PARTS, PART_HEAD_BYTES = 1000, 8192
# What clients send with JSON, whether or not they were told to.
_MAY_BE_JSON = (b"", b"application/json", b"application/x-www-form-urlencoded", b"text/plain")


class File(NamedTuple):
    name: str
    content_type: str
    content: bytes


def is_file(type_: Type) -> bool:
    """Bytes, or a record that has them as `content`, and perhaps the file's `name` and `content_type`."""
    return type_.kind == "bytes" or any(it.name == "content" and it.type.kind == "bytes" for it in type_.fields)


def holds_files(type_: Type) -> bool:
    return is_file((type_.item or ANY) if type_.kind == "list" else type_)


class Uploads:
    """Gives the values for `takes` as cells: any of them may still be text."""

    def __init__(self, takes: Type) -> None:
        self._takes, self._fields = takes, {field.name: field.type for field in takes.fields}
        self.file_fields = [name for name, type_ in self._fields.items() if holds_files(type_)]
        self.takes_raw = takes.kind == "bytes" or len(self.file_fields) == 1

    def read(self, content_type: bytes, target: bytes, body: bytes) -> Any:
        """None for a body that is to be read as JSON."""
        media = content_type.partition(b";")[0].strip().lower()
        given: list[tuple[str, str | File]]
        if media == FORM:
            given = list(_parts(content_type, body))
        elif self.takes_raw and media not in _MAY_BE_JSON and not media.endswith(b"+json"):
            given = [("".join(self.file_fields), File("", content_type.decode("latin-1"), body))]
        else:
            return None
        if self._takes.kind == "bytes":
            return _the_file(given)
        try:
            query = target.partition(b"?")[2].decode()
            return self._record([*parse_qsl(query, errors="strict", max_num_fields=MOST_PARTS), *given])
        except ValueError:
            raise Refusal(400, f"The query is not UTF-8, or has more than {MOST_PARTS} fields.") from None

    def _record(self, given: list[tuple[str, str | File]]) -> dict[str, Any]:
        record: dict[str, Any] = {}
        for name, value in given:
            type_ = self._fields.get(name, ANY)
            is_item = type_.kind == "list" and not (isinstance(value, str) and value.startswith("["))
            if is_item and isinstance(items := record.setdefault(name, []), list):
                items.append(_cell(name, value, type_.item or ANY))
            elif name in record:
                raise Refusal(422, f'The field "{name}" is given twice.', name)
            else:
                record[name] = _cell(name, value, type_)
        return record


def _cell(name: str, value: str | File, type_: Type) -> Any:
    if isinstance(value, str):
        return value.encode() if type_.kind == "bytes" else value
    if type_.kind in ("bytes", "any"):
        return value.content
    return value._asdict() if is_file(type_) else _text(name, value.content)


def _the_file(given: list[tuple[str, str | File]]) -> bytes:
    files = [value for _, value in given if isinstance(value, File)]
    if len(files) != 1:
        raise Refusal(422, f"The form must have one file, but has {len(files)}.")
    return files[0].content


def _text(name: str, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Refusal(422, f'The field "{name}" is not text in UTF-8.', name) from None


def _parts(content_type: bytes, body: bytes) -> Iterator[tuple[str, str | File]]:
    """The standard library's parser goes line by line, and would take seconds for a large file."""
    boundary = _parameter(_headers(b"Content-Type: " + content_type), "content-type", "boundary")
    mark, malformed = b"\r\n--" + (boundary or "").encode(), Refusal(400, "The body is not a whole multipart form.")
    at = -2 if body.startswith(mark[2:]) else body.find(mark)
    for _ in range(MOST_PARTS + 1):
        if not boundary or at == -1:
            raise malformed
        if body.startswith(b"--", start := at + len(mark)):
            return
        end_of_head, at = body.find(b"\r\n\r\n", start, start + PART_HEAD_BYTES), body.find(mark, start)
        if not 0 <= end_of_head < at:
            raise malformed
        headers, content = _headers(body[start:end_of_head].lstrip()), body[end_of_head + 4 : at]
        name, file_name = (_parameter(headers, "content-disposition", key) for key in ("name", "filename"))
        if name is None:
            raise malformed
        if file_name is None and _holds_no_text(headers):
            file_name = ""
        if file_name is None:
            yield name, _text(name, content)
        elif file_name or content:  # a browser sends an empty one where no file was chosen
            # Only the last part of a name, so that a brick that saves the file stays in its folder.
            own_name = file_name.replace("\\", "/").rpartition("/")[2]
            yield name, File("" if own_name == ".." else own_name, headers.get("content-type", ""), content)
    raise Refusal(413, f"The form has more than {MOST_PARTS} parts.")


def _holds_no_text(headers: Message) -> bool:
    return headers.get_content_maintype() != "text" and headers.get_content_type() != "application/json"


def _headers(text: bytes) -> Message:
    return HeaderParser().parsestr(text.decode(errors="replace"))


def _parameter(headers: Message, header: str, key: str) -> str | None:
    value = headers.get_param(key, header=header)
    return collapse_rfc2231_value(value) if isinstance(value, tuple) else value
