from dataclasses import dataclass

from minilm import MiniLM

from broker_runtime import BrickBase


@dataclass
class Texts:
    input: list[str]


class Brick(BrickBase):
    OPTIONS = ["model"]

    def setup(self):
        self.model = MiniLM(self.options["model"])

    def process(self, texts: Texts):
        return self.model.embed(texts.input) if texts.input else []
