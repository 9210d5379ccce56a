"""The images workload on Daft, and on a bare pool of processes. It runs in the folder that has the images."""

import multiprocessing
import os
import sys
from pathlib import Path

import numpy
from flows import imaging


def on_daft():
    import daft

    @daft.func(return_dtype=daft.DataType.tensor(daft.DataType.float32(), (224, 224, 3)))
    def decode(content):
        return imaging.decode(content)

    @daft.func.batch(return_dtype=daft.DataType.float64(), batch_size=32)
    def classify(images):
        return imaging.classify(numpy.stack(images.to_pylist()))

    files = daft.from_glob_path("images/*.jpg").into_batches(32)
    files.select("path", classify(decode(daft.col("path").download())).alias("score")).write_parquet("out")


def score_files(files):
    return imaging.classify(numpy.stack([imaging.decode(file.read_bytes()) for file in files]))


def on_a_pool():
    files = sorted(Path("images").iterdir())
    with multiprocessing.Pool(len(os.sched_getaffinity(0))) as pool:
        scores = numpy.concatenate(pool.map(score_files, [files[at : at + 32] for at in range(0, len(files), 32)], 1))
    import pyarrow.parquet

    Path("out").mkdir()
    pyarrow.parquet.write_table(pyarrow.table({"path": list(map(str, files)), "score": scores}), "out/scores.parquet")


if __name__ == "__main__":
    {"Daft": on_daft, "pool": on_a_pool}[sys.argv[1]]()
