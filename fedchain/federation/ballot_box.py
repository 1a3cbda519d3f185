"""Gathering one round's votes from the store, as they come."""

import logging

from fedchain.protocol.checks import Broken
from fedchain.protocol.messages import Vote
from fedchain.protocol.replay import State, drawn
from fedchain.protocol.tally import Count, VoteFile, check_vote, count
from fedchain.storage.run_store import RunStore

log = logging.getLogger("fedchain")


class BallotBox:
    def __init__(self, store: RunStore, state: State) -> None:
        self._store, self._run = store, store.run
        self._round, self._parent = state.round + 1, state.record
        self._open = list(dict.fromkeys(map(store.run.partners, drawn(store.run, state))))
        self._ballots: dict[int, tuple[Vote, VoteFile]] = {}
        self._counts: list[Count] = []

    def collect(self) -> bool:
        """Count each set of partners whose votes are now all in. Returns whether none is awaited."""
        for voters in list(self._open):
            if not all(map(self._fetch, voters)):
                continue
            self._open.remove(voters)
            try:
                self._counts.append(count(self._run, self._round, voters, [self._ballots.pop(t) for t in voters]))
            except Broken as fault:
                log.warning("Round %d leaves out %s: %s.", self._round, fault.party, fault.problem)
        return not self._open

    def counts(self) -> list[Count]:
        return sorted(self._counts, key=lambda counted: counted.voters.start)

    def _fetch(self, terminal: int) -> bool:
        if terminal not in self._ballots and (data := self._store.vote(self._round, terminal)):
            file = VoteFile(data)
            try:
                self._ballots[terminal] = check_vote(self._run, self._round, self._parent, terminal, file), file
            except Broken:
                return False  # Anyone could have written this, so it is absent and nobody's fault.
        return terminal in self._ballots
