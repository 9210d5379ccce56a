"""All the aggregates of one window. A cell lists the partial result of each, which is None before a first value."""

from collections.abc import Callable, Iterable
from copy import copy
from typing import Any

from broker_runtime.builtin.bricks.aggregates import FUNCTIONS
from broker_runtime.builtin.bricks.fields import read
from broker_runtime.builtin.bricks.options import parts_of
from broker_runtime.data.dead_letters import Undeliverable, summary

Cell = list[Any]
MOST_VALUES = 1024  # in a cell that is still added to, as it is saved whole each time


class Summary:
    def __init__(self, formulas: dict[str, str]) -> None:
        self._formulas = formulas
        self._functions = [FUNCTIONS[parts_of(formula)[0]] for formula in formulas.values()]
        self._fields = [parts_of(formula)[1] for formula in formulas.values()]
        self._growing = [index for index, function in enumerate(self._functions) if function.keeps_values]
        self.keeps_values = bool(self._growing)
        self.add = self._adder()

    def shed(self, cell: Cell) -> Cell | None:
        """Moves the values that a cell has kept into another one, if they are many."""
        if all(len(cell[index] or ()) < MOST_VALUES for index in self._growing):
            return None
        shed: Cell = [None] * len(cell)
        for index in self._growing:
            shed[index], cell[index] = cell[index], None
        return shed

    def merge(self, cell: Cell, other: Cell) -> None:
        """Add `other`, which stays as it is, to `cell`."""
        for index, (own, part) in enumerate(zip(cell, other, strict=True)):
            if part is not None:
                cell[index] = copy(part) if own is None else self._functions[index].merge(own, part)

    def merged(self, cells: Iterable[Cell]) -> Cell:
        total: Cell = [None] * len(self._functions)
        for cell in cells:
            self.merge(total, cell)
        return total

    def results(self, cell: Cell) -> dict[str, Any]:
        return {
            name: function.empty if partial is None else function.result(partial)
            for name, function, partial in zip(self._formulas, self._functions, cell, strict=True)
        }

    def _adder(self) -> Callable[[Cell | None, Any, float], Cell]:
        """`add(cell, packet, time)` as straight-line code, twice as fast as a loop. With no cell, it makes one.

        Names of fields are given as variables, and never written into the code.
        """
        scope: dict[str, Any] = {"carefully": self._carefully}
        reading, merging = [], []
        for n, (function, field) in enumerate(zip(self._functions, self._fields, strict=True)):
            scope |= {f"field{n}": field, f"of{n}": function.of, f"merge{n}": function.merge}
            if field:
                reading += [f"v = packet[field{n}]", f"p{n} = None if v is None or v != v else of{n}(v, time)"]
                merging += [
                    f"if p{n} is not None: cell[{n}] = p{n} if cell[{n}] is None else merge{n}(cell[{n}], p{n})"
                ]
            else:
                reading += [f"p{n} = 1"]
                merging += [f"cell[{n}] += 1"]
        parts = "".join(f"p{n}, " for n in range(len(self._fields)))
        body = ["try:", *(f" {line}" for line in reading), f"except Exception: {parts}= carefully(packet, time)"]
        body += [f"if cell is None: return [{parts}]", *merging, "return cell"]
        exec("\n ".join(["def add(cell, packet, time):", *body]), scope)
        return scope["add"]  # type: ignore[no-any-return]

    def _carefully(self, packet: Any, time: float) -> Cell:
        """Reads nested fields and arrays too, and says what is wrong."""
        cell: Cell = []
        for formula, function, field in zip(self._formulas.values(), self._functions, self._fields, strict=True):
            value = read(packet, field) if field else True
            try:
                cell.append(None if value is None or (value != value) is True else function.of(value, time))
            except (TypeError, OverflowError) as wanted:
                raise Undeliverable(packet, f'{formula} needs {wanted}, but "{field}" is {summary(value)}.') from None
        return cell
