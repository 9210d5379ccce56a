"""A checked book or channel."""

from dataclasses import dataclass, field

from composer.check.plan import Plan
from composer.spec.books.model import Book


@dataclass
class BookPlan(Book):
    plans: dict[str, Plan] = field(default_factory=dict)  # by application
