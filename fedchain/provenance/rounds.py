"""Replaying every round that a store holds, one at a time."""

from collections.abc import Iterator

from fedchain.protocol import limits
from fedchain.protocol.checks import Broken, CannotTell, Check
from fedchain.protocol.masks import keys_hash
from fedchain.protocol.messages import Record, Signed, Vote, parse
from fedchain.protocol.replay import State, claims_next, drawn, finished, replay
from fedchain.protocol.run import COORDINATOR
from fedchain.protocol.tally import payload_size
from fedchain.provenance.turns import Round
from fedchain.storage.run_store import RunStore
from fedchain.storage.store import MOST_BYTES_AHEAD

_MOST_ROUNDS_AHEAD = 40


def replay_store(store: RunStore, state: State, anchored: int) -> Iterator[tuple[State, Round, CannotTell | None]]:
    """Yield the state after each round, until the records end. The chain holds `anchored` rounds.

    The third value reports withheld keys. No sum depends on them, so replay goes on.
    """
    records = _Records(store)
    while record := _next_record(records, state):
        if record.round > limits.ROUNDS:
            raise Broken(Check.LENGTH, "the run has too many rounds", expected=limits.ROUNDS, found=record.round)
        reader = _VoteReader(store)
        groups, cohort = tuple(group + 1 for group in state.rotation.cohort), tuple(drawn(store.run, state))
        state = replay(store.run, state, record, reader.fetch)
        left_out = sorted(set(cohort) - set(record.voters))
        uncounted = tuple(terminal for terminal in left_out if store.ballot(record.round, record.parent, terminal))
        round = Round(record.round, groups, cohort, record.voters, uncounted, reader.size)
        yield state, round, _withheld_keys(store, record, reader.lines)
    if state.round < anchored and not finished(store.run, state):
        problem = "the store lacks a record, signed by the coordinator, of a round that the chain holds"
        raise CannotTell(Check.RECORD, problem, round=state.round + 1, party=COORDINATOR)


class _VoteReader:
    """Fetches one round's votes, and keeps their size and signed lines."""

    def __init__(self, store: RunStore) -> None:
        self._store = store
        self.size = 0
        self.lines: dict[int, bytes] = {}

    def fetch(self, round: int, terminal: int) -> bytes | None:
        data = self._store.vote(round, terminal)
        if data is not None:
            self.size += len(data)
            self.lines[terminal] = data[: data.find(b"\n", 0, limits.MESSAGE_BYTES) + 1]
        return data


class _Records:
    """Reads a distant store's records some rounds at a time, and has it fetch their votes and keys meanwhile."""

    def __init__(self, store: RunStore) -> None:
        self._store, run = store, store.run
        voters = sum(map(len, run.groups[: run.manifest.groups_per_round]))
        fitting = MOST_BYTES_AHEAD // (voters * (payload_size(run, 0) + 2 * limits.MESSAGE_BYTES))
        self._count = max(min(fitting, _MOST_ROUNDS_AHEAD), 1)
        self._read: dict[int, Signed[Record] | None] = {}

    def get(self, round: int) -> Signed[Record] | None:
        if round not in self._read:
            store, rounds = self._store, range(round, round + (self._count if self._store.store.distant else 1))
            store.fetch_ahead(records=rounds)
            self._read = {number: store.record(number) for number in rounds}
            turns = [(number, t) for number, signed in self._read.items() if signed for t in signed.message.voters]
            store.fetch_ahead(keys=turns if store.run.masked else (), votes=turns)
        return self._read[round]


def _next_record(records: _Records, state: State) -> Record | None:
    signed = records.get(state.round + 1)
    if signed and claims_next(state, signed.message):
        return signed.message
    # A coordinator that skipped a round has filed this round's child under the number after it.
    signed = records.get(state.round + 2)
    if signed and signed.message.parent == state.record and signed.message.round != state.round + 1:
        return signed.message
    return None


def _withheld_keys(store: RunStore, record: Record, lines: dict[int, bytes]) -> CannotTell | None:
    run = store.run
    for group in dict.fromkeys(map(run.partners, record.voters if run.masked else ())):
        named = parse(Vote, lines[group[0]]).message.keys
        found = keys_hash([store.key(record.round, record.parent, terminal) or "0x" for terminal in group])
        if found != named:
            problem, party = "the store lacks the keys that the group's votes name", ", ".join(map(run.name, group))
            return CannotTell(Check.GROUP_KEYS, problem, round=record.round, party=party, expected=named, found=found)
    return None
