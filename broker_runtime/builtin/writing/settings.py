"""The keys that file sinks have in a solution file."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from broker_runtime.api.plugin import Context
from broker_runtime.builtin.net.stores import LIBRARIES, StoreSettings, is_remote
from broker_runtime.engine.staging.area import Area
from broker_runtime.engine.staging.files import StagingArea
from broker_runtime.engine.staging.whole_files import Hold
from broker_runtime.system.compression import split_suffixes
from broker_runtime.units import Period, Size

SINK_FOR = {
    ".csv": "csv", ".tsv": "csv", ".tab": "csv", ".psv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl",
    ".parquet": "parquet", ".parq": "parquet", ".pq": "parquet", ".db": "sql", ".sqlite": "sql",
}  # fmt: skip
NOT_WRITTEN = (
    ".xlsx", ".xlsm", ".xls", ".ods", ".xml", ".html", ".pdf", ".avro", ".orc", ".arrow", ".feather", ".npy", ".pkl",
    ".zip", ".tar", ".tgz", ".7z", ".rar", ".lz4", ".br", ".snappy", ".lzma", ".gzip", ".zstd",
)  # fmt: skip


class PlaceSettings(StoreSettings, kw_only=True, frozen=True):
    path: Annotated[str, Meta(min_length=1, description="Where to write: a local path, or an s3:// URL.")]

    def __post_init__(self) -> None:
        if is_remote(self.path) and not self.path.startswith("s3://"):
            raise ValueError(f'"path" cannot start with {self.path.partition("://")[0]}://. It may be local, or s3://.')

    def requirements(self) -> list[str]:
        """Where a variable hides the kind of path, having `storage` says that it is remote."""
        return LIBRARIES["s3"] if "s3://" in self.path or self.storage else []

    def area(self, context: Context, within: str = "") -> Area:
        """Beside `path`; or, given a name `within` it, in that folder."""
        if not is_remote(self.path):
            return StagingArea(Path(self.path, within), context)
        from broker_runtime.builtin.writing.bucket import BucketArea

        return BucketArea(f"{self.path.rstrip('/')}/{within}".rstrip("/"), self, context)


class FileSinkSettings(PlaceSettings, kw_only=True, frozen=True):
    SINK: ClassVar[str] = ""  # the one that the path's suffix may ask for; any, if none is named

    mode: Annotated[
        Literal["replace", "append"], Meta(description="Whether a finite run replaces the output, or adds to it.")
    ] = "replace"
    file_size: Annotated[
        Size | None, Meta(description="An endless run that fills a folder holds rows until a file is this large.")
    ] = None
    file_age: Annotated[
        Period | None, Meta(description="An endless run that fills a folder holds rows for at most this long.")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        suffix = split_suffixes(self.path)[0]
        if self.SINK and suffix in NOT_WRITTEN:
            raise ValueError(f'No sink writes {suffix} files. End "path" in .{self.SINK}.')
        if self.SINK and (other := SINK_FOR.get(suffix, self.SINK)) != self.SINK:
            raise ValueError(
                f'The {self.SINK} sink writes no {suffix} files. End "path" in .{self.SINK}, or use the {other} sink.'
            )

    def replaces(self, context: Context) -> bool:
        return self.mode == "replace" and not (context.endless or context.adding)

    def hold(self, context: Context) -> Hold | None:
        return Hold(self.file_size, self.file_age) if context.endless and (self.file_size or self.file_age) else None

    def adds_parts(self, beside: Area, context: Context) -> bool:
        """Whether output that cannot grow is added to as a folder of files, rather than by rewriting one."""
        if context.endless or self.replaces(context):
            return context.endless
        if beside.is_folder(beside.name):
            return True
        return self.mode == "append" and not split_suffixes(self.path)[0] and beside.size_of(beside.name) is None
