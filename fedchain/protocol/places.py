"""The places at which votes are inspected, and how many of them one member may name."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fedchain.protocol.weights import Layout, spans

MOST_PLACES = 32
MOST_PLACES_IN_A_ROW = 2
"""More would let a member probe what its partners sell."""


class Place(NamedTuple):
    """A round, and the two parameters that share a byte of a masked vote."""

    round: int
    offset: int


class Grid:
    """Where a model's parameters lie: at which offset of a place, and in which row of which tensor."""

    def __init__(self, layout: Layout) -> None:
        self._tensors = [(tensor, span) for tensor, span in spans(layout) if tensor.size]
        self.parameters = self._tensors[-1][1].stop
        self.offsets = -(-self.parameters // 2)

    def parameters_at(self, offset: int) -> range:
        """Two, but one at the last offset of an odd number of parameters."""
        return range(offset, self.parameters, self.offsets)

    def rows_at(self, offset: int) -> set[tuple[str, int]]:
        return {self._locate(parameter)[:2] for parameter in self.parameters_at(offset)}

    def name(self, parameter: int) -> str:
        tensor, row, column = self._locate(parameter)
        return f"parameter {parameter} ({tensor}, row {row}" + (f", column {column})" if column is not None else ")")

    def allows(self, places: Sequence[Place]) -> bool:
        """Whether one member may name all of these."""
        if len(places) > MOST_PLACES or any(not 0 <= place.offset < self.offsets for place in places):
            return False
        rows = Counter(row for place in places for row in self.rows_at(place.offset))
        return max(rows.values(), default=0) <= MOST_PLACES_IN_A_ROW

    def _locate(self, parameter: int) -> tuple[str, int, int | None]:
        tensor, span = self._tensors[bisect_right(self._tensors, parameter, key=lambda pair: pair[1].start) - 1]
        if len(tensor.shape) < 2:
            return tensor.name, parameter - span.start, None
        row, column = divmod(parameter - span.start, tensor.size // tensor.shape[0])
        return tensor.name, row, column
