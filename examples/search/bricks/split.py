from collections.abc import Iterator
from dataclasses import dataclass


@dataclass
class Document:
    name: str
    content: str


@dataclass
class Passage:
    doc: str
    part: int
    text: str


def process(document: Document, most_words: int = 150) -> Iterator[Passage]:
    """A passage for each paragraph, and several for a long one, as the model reads only so far."""
    paragraphs = [paragraph.split() for paragraph in document.content.replace("\r\n", "\n").split("\n\n")]
    pieces = [words[start : start + most_words] for words in paragraphs for start in range(0, len(words), most_words)]
    for part, words in enumerate(pieces):
        yield Passage(document.name, part, " ".join(words))
