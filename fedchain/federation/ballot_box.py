"""Gathering one round's votes from the store, as they come."""

import logging

from fedchain.protocol.checks import Broken
from fedchain.protocol.replay import State, drawn
from fedchain.protocol.tally import Ballot, Count, count_partners
from fedchain.storage.run_store import RunStore

log = logging.getLogger("fedchain")


class BallotBox:
    def __init__(self, store: RunStore, state: State) -> None:
        self._store, self._run = store, store.run
        self._round, self._parent = state.round + 1, state.record
        self._open = list(dict.fromkeys(map(store.run.partners, drawn(store.run, state))))
        self._ballots: dict[int, Ballot] = {}
        self.count = Count(store.run.parameters)

    def collect(self) -> bool:
        """Count each set of partners whose votes are now all in. Returns whether none is awaited."""
        awaited = [terminal for voters in self._open for terminal in voters if terminal not in self._ballots]
        self._store.fetch_ahead(votes=((self._round, terminal) for terminal in awaited))
        for voters in list(self._open):
            if not all(list(map(self._fetch, voters))):
                continue
            self._open.remove(voters)
            ballots = {terminal: self._ballots.pop(terminal) for terminal in voters}
            try:
                count_partners(self._run, self._round, voters, ballots, self.count)
            except Broken as fault:
                log.warning("Round %d leaves out %s: %s.", self._round, fault.party, fault.problem)
        return not self._open

    def _fetch(self, terminal: int) -> bool:
        if terminal not in self._ballots and (ballot := self._store.ballot(self._round, self._parent, terminal)):
            self._ballots[terminal] = ballot
        return terminal in self._ballots
