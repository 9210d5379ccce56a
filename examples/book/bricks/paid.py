from dataclasses import dataclass


@dataclass
class Order:
    shop: str
    cents: int
    status: str


def process(order: Order) -> Order | None:
    return order if order.status == "paid" else None
