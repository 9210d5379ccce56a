"""Scores each customer's risk of leaving, a batch at a time."""

from dataclasses import dataclass

import numpy
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from broker_runtime import BrickBase


@dataclass
class Customer:
    id: str
    months: int
    monthly_fee: float
    complaints: int


class Brick(BrickBase):
    OPTIONS = ["history", "threshold"]

    def setup(self):
        # A trained model would come the same way: "files": {"model": "model.joblib"}, and joblib.load here.
        history = numpy.loadtxt(self.options["history"], delimiter=",", skiprows=1)
        self.model = make_pipeline(StandardScaler(), LogisticRegression()).fit(history[:, :-1], history[:, -1])

    def process_batch(self, customers: list[Customer]):
        features = [[customer.months, customer.monthly_fee, customer.complaints] for customer in customers]
        risks = self.model.predict_proba(features)[:, 1].round(3).tolist()
        scores = [{"id": customer.id, "risk": risk} for customer, risk in zip(customers, risks, strict=True)]
        yield scores
        yield [score for score in scores if score["risk"] > self.options["threshold"]], "at_risk"
