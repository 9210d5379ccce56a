"""The keys of the parquet sink."""

from typing import Annotated, Literal

from msgspec import Meta

from broker_runtime.builtin.writing.settings import FileSinkSettings
from broker_runtime.system.compression import split_suffixes


class ParquetSettings(FileSinkSettings, kw_only=True, frozen=True):
    SINK = "parquet"

    compression: Annotated[Literal["zstd", "snappy", "gzip", "none"], Meta(description="The codec.")] = "snappy"
    partition_by: Annotated[
        str | tuple[str, ...], Meta(description="The column or columns whose values name folders: day=2024-01-31/.")
    ] = ()
    rewrite_earlier: Annotated[
        bool, Meta(description="When the columns change, rewrite the folder's earlier files to have them too.")
    ] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if packed := split_suffixes(self.path)[1]:
            raise ValueError(f'Parquet is compressed inside the file. Take {packed} off "path", and set "compression".')
        names = self.partition_columns
        if len(set(names)) < len(names) or not all(name and name[0] not in "._" for name in names):
            raise ValueError(
                'The names in "partition_by" must differ, and begin with neither . nor _, which hide a folder.'
            )

    @property
    def partition_columns(self) -> tuple[str, ...]:
        return (self.partition_by,) if isinstance(self.partition_by, str) else self.partition_by
