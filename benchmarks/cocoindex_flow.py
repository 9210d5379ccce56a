"""The rerun benchmark's flow on CocoIndex. Run it in the folder that holds texts/."""

from dataclasses import dataclass
from pathlib import Path

import cocoindex as coco
from cocoindex.connectors import localfs, sqlite
from flows.indexing import chunks, embed

DATABASE = coco.ContextKey[sqlite.ManagedConnection]("database")


@dataclass
class Chunk:
    name: str
    part: int
    vector: str


@coco.lifespan
def lifespan(builder):
    builder.settings.db_path = Path("coco")
    with sqlite.managed_connection("coco.db", load_vec=False) as connection:
        builder.provide(DATABASE, connection)
        yield


@coco.fn(memo=True)
async def index(file, table):
    for part, text in enumerate(chunks(await file.read_text())):
        table.declare_row(row=Chunk(file.file_path.path.name, part, embed(text)))


@coco.fn
async def main():
    schema = await sqlite.TableSchema.from_class(Chunk, primary_key=["name", "part"])
    table = await sqlite.mount_table_target(DATABASE, "chunks", schema)
    await coco.mount_each(index, localfs.walk_dir(Path("texts")).items(), table)


if __name__ == "__main__":
    coco.App(coco.AppConfig(name="index"), main).update_blocking()
