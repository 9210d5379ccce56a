"""The keys that file brokers have in a solution file."""

import codecs
from datetime import UTC, datetime
from typing import Annotated, Literal

from msgspec import Meta

from broker_runtime.builtin.net.stores import StoreSettings
from broker_runtime.data.convert import Notation
from broker_runtime.units import Duration, Period

Records = Annotated[str, Meta(description='The dotted path to the array of records, or "." for the whole document.')]
Header = Annotated[
    bool | None, Meta(description="Whether the first row names the columns. It does, unless this is false.")
]
SkipRows = Annotated[
    Annotated[int, Meta(ge=0)] | None,
    Meta(description="How many lines lie above the table. A title is passed over unasked."),
]
_SETTLE = Duration.default(2)


class FileSettings(StoreSettings, kw_only=True, frozen=True):
    path: Annotated[
        str, Meta(min_length=1, description="A file, a folder or a pattern; local, or at an s3:// or webhdfs:// URL.")
    ]
    incremental: Annotated[bool, Meta(description="Take only the files that no finished run has taken.")] = False
    poll: Annotated[Period | None, Meta(description="Look for new files this often, which makes the run endless.")] = (
        None
    )
    settle: Annotated[
        Duration, Meta(description="With incremental or poll: how long a file must be unchanged before it is taken.")
    ] = _SETTLE
    changed: Annotated[
        Literal["fail", "take", "skip"],
        Meta(description="With incremental or poll: what becomes of a file that changes after it was taken."),
    ] = "fail"

    def notation(self) -> Notation:
        return Notation()

    @property
    def takes_only_new(self) -> bool:
        return self.incremental or self.poll is not None


class TableSettings(FileSettings, kw_only=True, frozen=True):
    decimal: Annotated[
        Literal[".", ","] | None, Meta(description="The decimal mark in text, where the data leaves it open.")
    ] = None
    date_format: Annotated[
        str, Meta(description='How dates are written: a strptime format such as "%d/%m/%Y", "unix" or "unix_ms".')
    ] = ""

    def __post_init__(self) -> None:
        spelling = self.date_format
        if spelling not in ("", "unix", "unix_ms") and "${" not in spelling:
            try:
                year = datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(spelling), spelling).year
            except Exception:  # strptime raises several kinds, re.error among them
                year = None
            if year != 2001:
                raise ValueError(f'"{spelling}" is not a date format with a year. Write it like "%d/%m/%Y".')

    def notation(self) -> Notation:
        return Notation(decimal=self.decimal or "", date_format=self.date_format)


class TextSettings(TableSettings, kw_only=True, frozen=True):
    encoding: Annotated[
        str, Meta(description='Such as "cp1252". By default UTF-8, or what a byte-order mark says.')
    ] = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoding and "${" not in self.encoding:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except LookupError:
                raise ValueError(f'"{self.encoding}" is not an encoding. Name one such as "cp1252".') from None


class JsonSettings(TextSettings, kw_only=True, frozen=True):
    records: Records = ""


class CsvSettings(TextSettings, kw_only=True, frozen=True):
    delimiter: Annotated[
        str, Meta(description="The character between cells. A comma, semicolon, tab or bar is found unasked.")
    ] = ""
    quote: Annotated[str, Meta(max_length=1, description='The character around cells, or "" for none.')] = '"'
    header: Header = None
    skip_rows: SkipRows = None

    def __post_init__(self) -> None:
        super().__post_init__()
        unusable = len(self.delimiter) > 1 or self.delimiter in ("\n", "\r", self.quote or None)
        if unusable and "${" not in self.delimiter:
            raise ValueError('The delimiter must be one character other than the quote, such as ";" or "\\t".')


class XlsxSettings(TableSettings, kw_only=True, frozen=True):
    sheet: Annotated[str, Meta(description="The sheet's name. It is needed where several sheets have cells.")] = ""
    header: Header = None
    skip_rows: SkipRows = None


class ZipSettings(CsvSettings, kw_only=True, frozen=True):
    members: Annotated[str, Meta(description='Which members to read, such as "2024/*.csv".')] = "*"
    format: Annotated[
        Literal["csv", "json", "jsonl", "parquet", "bytes"] | None,
        Meta(description="How to read the members. By default their names say."),
    ] = None
    records: Records = ""
