"""A party's own copy of a run: its weights, and every head that it has accepted."""

from contextlib import suppress

import msgspec
import numpy as np

from fedchain.ledger.standing import Stage, Standing
from fedchain.protocol.checks import Broken, Check
from fedchain.protocol.draw import Rotation
from fedchain.protocol.evidence import evidence_of
from fedchain.protocol.messages import Record, Signed, digest, parse
from fedchain.protocol.replay import Anchor, State, claims_next, finished, replay
from fedchain.protocol.run import COORDINATOR
from fedchain.storage.journal import Journal
from fedchain.storage.run_store import RunStore

_Saved = tuple[int, int, int, str, str, str, Rotation]
"""The fields of a `State`, less its weights."""


class Replica:
    """Only ever moves to a child of its saved head, so a restart cannot roll it back."""

    def __init__(self, store: RunStore, journal: Journal, follow_tally: bool = False) -> None:
        self._follow_tally = follow_tally
        self.store = store
        self.run = store.run
        self._journal = journal
        self._refused: Signed[Record] | None = None
        self.last: Signed[Record] | None = None
        """The record that led to `state`."""
        saved, weights, last = journal.get("state"), journal.get("weights"), journal.get("record")
        if saved and weights and last:
            self.state = State(*msgspec.json.decode(saved, type=_Saved), np.frombuffer(weights, "<i4"))
            self.last = parse(Record, last)
        else:
            self.state = store.genesis()

    @property
    def finished(self) -> bool:
        return finished(self.run, self.state)

    def follow(self, terminal: int | None = None) -> Record | None:
        """Replay the next record, if it is published. A `terminal` will want its key of the round after that."""
        signed = None if self.finished else self.store.record(self.state.round + 1)
        if signed is None or not claims_next(self.state, signed.message):
            return None
        round, voters = signed.message.round, () if self._follow_tally else signed.message.voters
        keys = [] if terminal is None or not self.run.masked else [(round + 1, terminal)]
        self.store.fetch_ahead(records=[round + 1], keys=keys, votes=((round, voter) for voter in voters))
        try:
            after = self._replay(signed.message)
        except Broken:
            self._refused = signed
            raise
        self.adopt(signed, after)
        return signed.message

    def catch_up(self) -> State:
        """Replay every record that is published."""
        while self.follow():
            pass
        return self.state

    def _replay(self, record: Record) -> State:
        if self._follow_tally and (tally := self.store.tally(record)) is not None:
            with suppress(Broken):  # Anyone could have written the tally, so only the votes can convict.
                return replay(self.run, self.state, record, tally)
        return replay(self.run, self.state, record, self.store.vote)

    def adopt(self, signed: Signed[Record], state: State) -> None:
        """Save a record and the state that it leads to, in one write."""
        fields = (state.round, state.updates, state.voids, state.record, state.head, state.model, state.rotation)
        self._journal.save(
            {
                "state": msgspec.json.encode(fields),
                "weights": state.weights.astype("<i4", copy=False).data,
                "record": signed.line(),
                f"round/{state.round}": msgspec.json.encode((Anchor.of(self.run, signed.message), state.head)),
            }
        )
        self.state, self.last = state, signed

    def retire(self) -> None:
        """Leave no copy of a final run's weights in the home. A party that starts again replays them from the store."""
        self._journal.save({"weights": None})
        self._journal.compact()

    def past(self, round: int) -> tuple[Anchor, str]:
        """The anchor of an accepted round, and the head after it."""
        return msgspec.json.decode(self._journal.get(f"round/{round}") or b"", type=tuple[Anchor, str])

    def check_store(self) -> None:
        """Stop if the coordinator has replaced the last record that this party accepted."""
        signed = self.store.record(self.state.round)
        if signed and signed.message.round == self.state.round:
            found = digest(self.run.ref, signed.message)
            if found != self.state.record:
                self._refused = signed
                problem, round = "the coordinator has signed a second record of this round", self.state.round
                raise Broken(
                    Check.FORK, problem, round=round, party=COORDINATOR, expected=self.state.record, found=found
                )

    def check_chain(self, standing: Standing) -> None:
        """Stop if the anchored head is not in this party's history."""
        if standing.stage is Stage.REVOKED:
            raise Broken(Check.REVOCATION, "the run was revoked")
        if standing.rounds == 0 or (standing.rounds > self.state.round and not self.finished):
            return
        _, head = self.past(min(standing.rounds, self.state.round))
        if head != standing.head:
            problem, round = "the chain holds a history other than the one replayed here", standing.rounds
            raise Broken(Check.ANCHORS, problem, round=round, party=COORDINATOR, expected=head, found=standing.head)
        if standing.stage is Stage.FINAL and not (self.finished and standing.rounds == self.state.round):
            raise Broken(
                Check.LENGTH, "the run was finalised before its last update", round=standing.rounds, party=COORDINATOR
            )

    def evidence(self) -> str:
        """The last record accepted and the one refused, which convict a coordinator that later hides either."""
        return evidence_of(filter(None, (self.last, self._refused)))
