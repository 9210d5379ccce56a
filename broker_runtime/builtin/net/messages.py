"""The bodies of Kafka and MQTT messages as records."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta

from broker_runtime.api.plugin import Chunk, Context, Rejected
from broker_runtime.encoding.json_values import decode_json
from broker_runtime.mapping import Mapper, Where

Format = Annotated[
    Literal["json", "text", "bytes"], Meta(description='How a message is read. Text and bytes are the field "value".')
]


class Messages:
    def __init__(self, format_: str, context: Context) -> None:
        self.format = format_
        self.mapper = Mapper(context.takes, context.mapping)
        self.read: Callable[[bytes], Any] = decode_json
        if format_ != "json":
            self.read = lambda body: {"value": body.decode() if format_ == "text" else body}

    def chunk(self, bodies: Sequence[bytes | None], extras: Mapping[str, Sequence[Any]], where: Where) -> Chunk:
        """`extras` are more fields, with a value for each message."""
        records, kept, rejected = [], [], []
        for index, body in enumerate(bodies):
            try:
                record = None if body is None else self.read(body)
                if extras:
                    record = _with_extras(record, {name: values[index] for name, values in extras.items()})
                elif record is None:
                    raise ValueError("it is null")
            except (ValueError, RecursionError) as error:
                rejected.append(Rejected(body, f"The message cannot be read as {self.format}: {error}.", where(index)))
            else:
                records.append(record)
                kept.append(index)
        chunk = self.mapper.records(records, lambda row: where(kept[row]))
        return Chunk(chunk.packets, rejected=rejected + chunk.rejected)


def _with_extras(record: Any, extras: dict[str, Any]) -> dict[str, Any]:
    fields = record if isinstance(record, dict) else {} if record is None else {"value": record}
    for name, value in extras.items():
        if fields.setdefault(name, value) != value:
            raise ValueError(f'it has its own field "{name}", so choose another name in the settings')
    return fields
