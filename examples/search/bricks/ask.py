import json
import sqlite3
from contextlib import closing

import numpy
from minilm import MiniLM


def process(question: str, model: str, index: str, most: int = 3):
    with closing(sqlite3.connect(index)) as database:
        rows = database.execute("SELECT doc, text, embedding FROM passages").fetchall()
    vectors = numpy.array([json.loads(embedding) for _, _, embedding in rows])
    scores = vectors @ MiniLM(model).embed([question])[0]
    for best in scores.argsort()[::-1][:most]:
        yield {"score": round(float(scores[best]), 2), "doc": rows[best][0], "text": rows[best][1]}
