"""The models that are served, by Composer and by its peers."""

import asyncio
import os
import time
from dataclasses import dataclass

ALIGNED = True
VERSION = 0
SECONDS = float(os.environ.get("MODEL_SECONDS", 0))
time.sleep(float(os.environ.get("LOAD_SECONDS", 0)))


@dataclass
class Question:
    x: int


@dataclass
class Answer:
    y: int


def predict(numbers):
    """An accelerator: a batch takes as long as one request."""
    if SECONDS:
        time.sleep(SECONDS)
    return [number * 2 for number in numbers]


def process_batch(batch: list[Question]) -> list[Answer]:
    return list(map(Answer, predict([question.x for question in batch])))


async def tokens(question: Question):
    for _ in range(question.x):
        await asyncio.sleep(0.05)
        yield time.monotonic()


def sleep(question: Question) -> Answer:
    time.sleep(question.x)
    return Answer(question.x * 2)


def version(question: Question) -> Answer:
    return Answer(VERSION)


def measure(content: bytes) -> int:
    return len(content)
