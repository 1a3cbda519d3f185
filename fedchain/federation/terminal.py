"""A terminal's turn: publish a key, train, mask, vote. It can be killed and restarted at any point."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from fedchain.protocol import masks
from fedchain.protocol.encoding import ZERO_HASH, Malformed, sha256
from fedchain.protocol.messages import Key, Vote, sign
from fedchain.protocol.replay import State
from fedchain.protocol.signing import Signer
from fedchain.protocol.votes import Votes, encode_open
from fedchain.protocol.weights import ONE, Weights
from fedchain.storage.journal import Journal
from fedchain.storage.run_store import RunStore

log = logging.getLogger("fedchain")


@dataclass(frozen=True)
class Turn:
    """What a terminal trains from."""

    round: int
    weights: Weights
    memory: bytes
    """What its rule kept from its last turn."""
    vote_size: float
    """How far a weight moves if every voter asks for that."""
    remaining: float
    """The share of the run's updates that is still to come. Learning rates fall with it."""
    report: Callable[[float], None] | None = None
    """Is told, after each local step, what share of the turn is done. It may raise, to abandon the turn."""


Train = Callable[[Turn], tuple[Votes, bytes]]
"""From a turn to its vote, and to the memory for the next one."""


class _Signed(msgspec.Struct, frozen=True):
    """What a terminal has signed in its latest turn."""

    round: int
    key: str = ""
    secret: bytes = b""
    voted: bool = False


class Terminal:
    """Whatever it signs is saved first, and is published again instead of being signed again."""

    def __init__(self, store: RunStore, journal: Journal, index: int, signer: Signer, train: Train) -> None:
        self.index = index
        self._store, self._run, self._journal, self._signer, self._train = store, store.run, journal, signer, train
        self._turn = msgspec.json.decode(journal.get(f"{index}/turn") or b'{"round":0}', type=_Signed)
        self._offered = self._done = 0
        """The last rounds for which this process has published a key, and has no more to do."""
        self._trained: tuple[int, Votes, bytes] | None = None

    def offer_key(self, state: State) -> None:
        round = state.round + 1
        if round in (self._offered, self._done):
            return
        if self._signed_elsewhere(state):
            log.warning("Sitting round %d out: this key has signed for it, but this home has no note of that.", round)
            self._done = round
            return
        if self._turn.round != round:
            secret, key = masks.new_key() if self._run.masked else (b"", "")
            self._save(_Signed(round, key, secret))
        if self._run.masked:
            message = Key(self._run.id, round, state.record, self._turn.key)
            self._store.put_key(round, self.index, sign(self._run.ref, self._signer, message).line())
        self._offered = round

    def vote(self, state: State, report: Callable[[float], None] | None = None) -> list[int]:
        """Train and publish a vote, after `offer_key`. Returns the partners whose keys it still lacks."""
        round = state.round + 1
        if round == self._done:
            return []
        if self._turn.voted:
            self._publish(round, self._journal.get(f"{self.index}/vote") or b"")
            return []
        if self._trained is None or self._trained[0] != round:
            memory = self._journal.get(f"{self.index}/memory") or b""
            manifest = self._run.manifest
            size, remaining = max(manifest.scheduled(state.updates), 1) / ONE, 1 - state.updates / manifest.updates
            self._trained = (round, *self._train(Turn(round, state.weights, memory, size, remaining, report)))
        _, vote, memory = self._trained

        if self._run.masked:
            group = self._run.partners(self.index)
            self._store.fetch_ahead(keys=((round, partner) for partner in group if partner != self.index))
            found = [self._turn.key if t == self.index else self._store.key(round, state.record, t) for t in group]
            keys = [key for key in found if key]
            if len(keys) < len(group):
                return [partner for partner, key in zip(group, found, strict=True) if not key]
            try:
                payload = masks.mask(vote, self._turn.secret, group.index(self.index), keys, self._run.id, round)
            except Malformed as error:
                log.warning("Sitting round %d out: %s.", round, error)
                self._done = round
                return []
            keys_hash = masks.keys_hash(keys)
        else:
            payload, keys_hash = encode_open(vote), ZERO_HASH

        message = Vote(self._run.id, round, state.record, keys_hash, sha256(payload))
        file = sign(self._run.ref, self._signer, message).line() + payload
        # One write spends the remainder and drops the secret, so nothing is ever masked twice.
        self._save(_Signed(round, self._turn.key, voted=True), vote=file, memory=memory)
        self._publish(round, file)
        return []

    def voted_in(self, round: int) -> bool:
        return self._turn.round == round and self._turn.voted

    def forget(self) -> None:
        """Drop what training left of this terminal's rows, once the run has no more rounds."""
        self._journal.save({f"{self.index}/{name}": None for name in ("turn", "vote", "memory")})

    def _signed_elsewhere(self, state: State) -> bool:
        """A home that was lost, or restored from a backup, would sign twice or mask two votes alike."""
        round, turn = state.round + 1, self._turn
        if turn.round == round and turn.voted:
            return False
        if turn.round < round and self._run.masked:
            return self._store.key(round, state.record, self.index) is not None
        return turn.round > round or self._store.ballot(round, state.record, self.index) is not None

    def _save(self, turn: _Signed, **notes: bytes) -> None:
        notes["turn"] = msgspec.json.encode(turn)
        self._journal.save({f"{self.index}/{name}": value for name, value in notes.items()}, erase=turn.voted)
        self._turn = turn

    def _publish(self, round: int, file: bytes) -> None:
        self._store.put_vote(round, self.index, file)
        self._done, self._trained = round, None
