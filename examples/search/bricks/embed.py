from minilm import MiniLM

from broker_runtime import BrickBase


class Brick(BrickBase):
    OPTIONS = ["model"]
    ALIGNED = True  # one result for each passage, in their order

    def setup(self):
        self.model = MiniLM(self.options["model"])

    def process_batch(self, passages: list[dict]):
        vectors = self.model.embed([passage["text"] for passage in passages])
        return [{**passage, "embedding": vector} for passage, vector in zip(passages, vectors, strict=True)]
