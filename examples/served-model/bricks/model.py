import json
from dataclasses import dataclass
from pathlib import Path

import numpy
from features import Features

from broker_runtime import BrickBase


@dataclass
class Score:
    id: str
    churn: float


class Model(BrickBase):
    OPTIONS = ["weights"]
    ALIGNED = True  # one result for each packet, in their order, so callers may share a batch

    def setup(self):
        model = json.loads(Path(self.options["weights"]).read_text())
        self.weights, self.bias = numpy.array(model["weights"]), model["bias"]

    def process_batch(self, batch: list[Features]) -> list[Score]:
        logits = numpy.array([each.values for each in batch]) @ self.weights + self.bias
        chances = (1 / (1 + numpy.exp(-logits))).round(3).tolist()
        return [Score(each.id, chance) for each, chance in zip(batch, chances, strict=True)]
