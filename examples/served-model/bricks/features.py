import math
from dataclasses import dataclass
from typing import Literal


@dataclass
class Customer:
    id: str
    months: int
    tickets: int = 0
    plan: Literal["monthly", "yearly", "trial"] = "monthly"


@dataclass
class Features:
    id: str
    values: list[float]


def process(customer: Customer) -> Features | None:
    if customer.plan == "trial":
        return None  # the caller gets 204
    return Features(customer.id, [math.log1p(customer.months), customer.tickets, float(customer.plan == "monthly")])
