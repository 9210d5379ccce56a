"""The rows that were read with the latest keys, which the next look comes upon again."""

from collections import Counter
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

from broker_runtime.builtin.sql.database import Rows

_DIGEST = 8


class Seen:
    """For each key, a digest of each row that had it."""

    def __init__(self, columns: Sequence[str], packed: bytes = b"") -> None:
        self.columns = list(columns)  # those that tell one row from another
        self.rows: dict[bytes, list[bytes]] = {}
        for start in range(0, len(packed), 2 * _DIGEST):
            middle = start + _DIGEST
            self.rows.setdefault(packed[start:middle], []).append(packed[middle : middle + _DIGEST])

    def __len__(self) -> int:
        return sum(map(len, self.rows.values()))

    def packed(self) -> bytes:
        return b"".join(key + row for key, rows in self.rows.items() for row in rows)

    def add(self, rows: Rows, names: list[str], key: list[int]) -> None:
        for of_key, of_row in zip(_digests(rows, key), self._digests(rows, names), strict=True):
            self.rows.setdefault(of_key, []).append(of_row)

    def unseen(self, rows: Rows, names: list[str], key: list[int], by_count: bool) -> Rows:
        """`rows` has all that share one of its keys.

        Without a primary key, a row that has changed cannot be told from a new one. So `by_count` takes rows for new
        only where their key has more than it had.
        """
        if not self.rows:
            return rows
        keys = _digests(rows, key)
        counts = Counter(keys)
        by_count = by_count or not set(self.columns) <= set(names)
        left = Counter((of_key, of_row) for of_key in counts for of_row in self.rows.get(of_key, ()))
        unseen = []
        for row, of_key, of_row in zip(rows, keys, self._digests(rows, names), strict=True):
            left[of_key, of_row] -= 1
            if left[of_key, of_row] < 0 and not (by_count and counts[of_key] <= len(self.rows.get(of_key, ()))):
                unseen.append(row)
        return unseen

    def _digests(self, rows: Rows, names: list[str]) -> list[bytes]:
        return _digests(rows, [names.index(name) for name in self.columns if name in names])


def _digests(rows: Sequence[Sequence[Any]], places: list[int]) -> list[bytes]:
    return [blake2b(ascii([row[place] for place in places]).encode(), digest_size=_DIGEST).digest() for row in rows]
