"""Where a member looks for illegal votes. The protocol does not depend on this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedchain.protocol.places import MOST_PLACES, Grid, Place
from fedchain.protocol.votes import Tally, Votes
from fedchain.protocol.weights import Layout


@dataclass(frozen=True)
class Update:
    """A round with voters."""

    round: int
    step: int
    voters: tuple[int, ...]


class Suspicion:
    def __init__(self, layout: Layout, updates: Sequence[Update], tally_of: Callable[[int], Votes | Tally]) -> None:
        self._grid, self._updates, self._tally_of = Grid(layout), updates, tally_of

    def places(self, terminal: int, vote_of: Callable[[int], Votes | None], rng: np.random.Generator) -> list[Place]:
        """The places that a terminal names. `vote_of` gives its own counted vote in a round, if it has one."""
        chosen: list[Place] = []
        for _ in range(4 * MOST_PLACES if self._updates else 0):
            place = Place(self._updates[rng.integers(len(self._updates))].round, int(rng.integers(self._grid.offsets)))
            if place not in chosen and self._grid.allows([*chosen, place]):
                chosen.append(place)
        return chosen
