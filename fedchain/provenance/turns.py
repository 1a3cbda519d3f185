"""Who took part in a run, counted in memory that does not grow with its rounds."""

from dataclasses import dataclass, field

from fedchain.protocol.run import Run

LISTED_ROUNDS = 100
"""How many round numbers a list keeps. The counts beside the lists are complete."""


@dataclass
class Rounds:
    count: int = 0
    first: list[int] = field(default_factory=list)

    def add(self, round: int) -> None:
        self.count += 1
        if len(self.first) < LISTED_ROUNDS:
            self.first.append(round)


@dataclass
class Turns:
    """One terminal's part in a run."""

    name: str
    group: int
    drawn: int = 0
    counted: int = 0
    uncounted: Rounds = field(default_factory=Rounds)
    """Rounds for which the store has a good vote of this terminal's that the record leaves out."""


@dataclass(frozen=True)
class Round:
    """One replayed round. Terminals are given by their position in the roster."""

    number: int
    groups: tuple[int, ...]
    """Those drawn, counted from 1."""
    drawn: tuple[int, ...]
    voters: tuple[int, ...]
    uncounted: tuple[int, ...]
    vote_bytes: int

    @property
    def absent(self) -> tuple[int, ...]:
        """Drawn, with no vote in the store. A masked terminal cannot vote while it lacks a partner's key."""
        return tuple(sorted(set(self.drawn).difference(self.voters, self.uncounted)))


class Participation:
    def __init__(self, run: Run) -> None:
        self.turns = [Turns(party.name, run.group_of[i] + 1) for i, party in enumerate(run.manifest.terminals)]
        self.void_rounds = Rounds()

    def add(self, round: Round) -> None:
        for terminal in round.drawn:
            self.turns[terminal].drawn += 1
        for terminal in round.voters:
            self.turns[terminal].counted += 1
        for terminal in round.uncounted:
            self.turns[terminal].uncounted.add(round.number)
        if not round.voters:
            self.void_rounds.add(round.number)
