"""The user's own code in the images workload. Composer and its peers call the same two functions."""

import io

import numpy
from PIL import Image


def decode(content):
    return numpy.asarray(Image.open(io.BytesIO(content)).convert("RGB").resize((224, 224)), dtype="float32")


def classify(images):
    return images.reshape(len(images), -1).mean(axis=1, dtype="float64")


def decode_file(file):
    return {"path": file["name"], "image": decode(file["content"])}


def process_batch(batch: dict[str, numpy.ndarray]):
    return {"path": batch["path"], "score": classify(batch["image"])}
