"""Customers' purchases as baskets in order, and the batches that training and serving cut from them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]

HISTORY = 200
"""The most purchases that describe a customer: the latest ones."""


@dataclass(frozen=True)
class Histories:
    """What each example of a batch has bought before. Entries are grouped by example."""

    size: int
    example: Indices
    item: Indices
    age: Indices
    """In baskets: 0 for the latest."""


class Baskets:
    """Rows sorted by customer and time. Those of one customer and time are one basket."""

    def __init__(self, user: NDArray[np.int32], item: NDArray[np.int32], time: NDArray[np.int64] | None) -> None:
        self.timed = time is not None
        self._user, self._item = user, item.astype(np.int64)
        opens = np.ones(len(user), bool)
        opens[1:] = user[1:] != user[:-1]
        if time is not None:
            opens[1:] |= time[1:] != time[:-1]
        self._basket = np.cumsum(opens) - 1
        self._starts = np.append(np.flatnonzero(opens), len(user))
        self._first_row = np.searchsorted(user, user[opens])

    def __len__(self) -> int:
        return len(self._first_row)

    def sample(self, size: int, rng: np.random.Generator) -> tuple[Histories, Indices, Indices]:
        """Random baskets to predict: their histories, and each target's example and item."""
        chosen = rng.integers(len(self), size=size)
        example, rows = _ranges(self._starts[chosen], self._starts[chosen + 1])
        if self.timed:
            return self._before(self._first_row[chosen], self._starts[chosen]), example, self._item[rows]
        # Without times a customer's items are one set, and a sample of it predicts the rest.
        known = rng.random(len(rows)) < 0.75
        known[np.searchsorted(example, np.arange(size)) + rng.integers(np.bincount(example))] = False
        histories = Histories(size, example[known], self._item[rows[known]], np.zeros(known.sum(), np.int64))
        return histories, example[~known], self._item[rows[~known]]

    def histories(self, users: Indices) -> Histories:
        """All that is known of these customers. An unknown one (-1) has an empty history."""
        return self._before(np.searchsorted(self._user, users), np.searchsorted(self._user, users, "right"))

    def purchases(self, users: Indices) -> tuple[Indices, Indices]:
        """The position in `users` and the item of every purchase, however old."""
        example, rows = _ranges(np.searchsorted(self._user, users), np.searchsorted(self._user, users, "right"))
        return example, self._item[rows]

    def _before(self, first: Indices, end: Indices) -> Histories:
        example, rows = _ranges(np.maximum(first, end - HISTORY) if self.timed else first, end)
        return Histories(len(end), example, self._item[rows], self._basket[end[example] - 1] - self._basket[rows])


def _ranges(starts: Indices, ends: Indices) -> tuple[Indices, Indices]:
    """For every row in each range, the range's number and the row."""
    lengths = ends - starts
    which = np.repeat(np.arange(len(starts)), lengths)
    return which, np.arange(len(which)) + (ends - np.cumsum(lengths))[which]
