"""One round of a run, recomputed: the function that coordinator, terminal and auditor share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from fedchain.protocol.checks import Broken, CannotTell, Check
from fedchain.protocol.draw import Rotation, first_draw, next_draw
from fedchain.protocol.encoding import keccak, to_hex, words
from fedchain.protocol.messages import Record, digest
from fedchain.protocol.run import COORDINATOR, Run
from fedchain.protocol.tally import Count, VoteFile, check_vote, count_partners
from fedchain.protocol.votes import Tally, Votes
from fedchain.protocol.weights import Weights, model_hash, take_step

FetchVote = Callable[[int, int], bytes | None]
"""Gives the vote file of a round and terminal, or None."""


@dataclass(frozen=True)
class Anchor:
    """What the chain holds of one round."""

    round: int
    record: str
    model: str
    voters: int
    step: int

    @classmethod
    def of(cls, run: Run, record: Record) -> "Anchor":
        return cls(record.round, digest(run.ref, record), record.model, len(record.voters), record.step)

    def head_after(self, head: str) -> str:
        return to_hex(keccak(words(head, self.round, self.record, self.model, self.voters, self.step)))


@dataclass(frozen=True)
class State:
    """A run after `round` rounds."""

    round: int
    updates: int
    voids: int
    """Void rounds since the last update."""
    record: str
    """Hash of the last record, or the run id before the first: the next round's parent."""
    head: str
    """The hash chain of the anchors, as the registry computes it."""
    model: str
    rotation: Rotation
    """The draw of the next round."""
    weights: Weights


def start(run: Run, genesis: Weights) -> State:
    """The state before round 1. The caller has checked `genesis` against the manifest."""
    return State(0, 0, 0, run.id, run.id, run.manifest.genesis, first_draw(run.manifest), genesis)


def finished(run: Run, state: State) -> bool:
    return state.updates == run.manifest.updates


def drawn(run: Run, state: State) -> list[int]:
    """The terminals of the next round, ascending."""
    return [terminal for group in state.rotation.cohort for terminal in run.groups[group]]


def claims_next(state: State, record: Record) -> bool:
    """Whether the coordinator signed this record as the next one. Anyone could have misfiled another."""
    return record.round == state.round + 1 or record.parent == state.record


def advance(run: Run, state: State, count: Count) -> tuple[Record, State]:
    """The record and state that follow from a round's counted votes."""
    voters = tuple(sorted(count.hashes))
    step, weights, model = 0, state.weights, state.model
    if voters:
        step = max(1, run.manifest.scheduled(state.updates) // len(voters))
        weights = take_step(state.weights, step, count.tally)
        model = model_hash(run.manifest.tensors, weights)

    record = Record(
        run.id, state.round + 1, state.record, voters, tuple(map(count.hashes.__getitem__, voters)), step, model
    )
    anchor = Anchor.of(run, record)
    failed = {run.group_of[terminal] for terminal in set(drawn(run, state)).difference(voters)}
    return record, State(
        round=record.round,
        updates=state.updates + bool(voters),
        voids=0 if voters else state.voids + 1,
        record=anchor.record,
        head=anchor.head_after(state.head),
        model=model,
        rotation=next_draw(run.manifest, state.rotation, failed),
        weights=weights,
    )


def replay(run: Run, state: State, record: Record, votes: FetchVote | Votes | Tally) -> State:
    """Check a record that the coordinator signed, and return the state after it.

    `votes` fetches each vote. Given a tally instead, this takes the coordinator's word for their sum.
    """
    broken = partial(Broken, round=state.round + 1, party=COORDINATOR)

    def require(check: Check, problem: str, expected: object, found: object) -> None:
        if found != expected:
            raise broken(check, problem, expected=expected, found=found)

    if finished(run, state):
        raise broken(Check.LENGTH, "the run goes on after its last update", expected="no record", found="one")
    require(Check.ORDER, "the record is for another round", state.round + 1, record.round)
    require(Check.ORDER, "the record does not follow the one before it", state.record, record.parent)

    cohort, voters = drawn(run, state), list(record.voters)
    if voters != sorted(set(voters).intersection(cohort)):
        problem = "the voters are not drawn terminals, each once and in order"
        raise broken(Check.DRAW, problem, expected=f"some of {cohort}", found=voters)
    require(Check.DRAW, "there is not one vote hash for each voter", len(voters), len(record.votes))
    partners = list(dict.fromkeys(map(run.partners, voters)))
    require(Check.WHOLE_GROUPS, "part of a group is counted", [t for group in partners for t in group], voters)

    count = Count(run.parameters)
    if callable(votes):
        _count_votes(run, record, partners, votes, count)
    else:
        count.add(zip(voters, record.votes, strict=True), votes)
    expected, after = advance(run, state, count)
    require(Check.STEP, "the step is not the scheduled one", expected.step, record.step)
    require(Check.MODEL_HASH, "the votes lead to another model", expected.model, record.model)
    return after


def _count_votes(run: Run, record: Record, partners: list[range], fetch: FetchVote, count: Count) -> None:
    """A missing vote is reported last, so that withholding one cannot hide a bad one in the same round."""
    committed = dict(zip(record.voters, record.votes, strict=True))
    missing = None
    for voters in partners:
        ballots = {}
        for terminal in voters:
            data = fetch(record.round, terminal)
            file = None if data is None else VoteFile(data)
            if file and file.hash == committed[terminal]:
                ballots[terminal] = check_vote(run, record.round, record.parent, terminal, file)
            elif missing is None:
                missing = CannotTell(
                    Check.VOTE_FILE,
                    "the store lacks the vote that the record names",
                    round=record.round,
                    party=run.name(terminal),
                    expected=committed[terminal],
                    found=file.hash if file else "no file",
                )
        count_partners(run, record.round, voters, ballots, count)
    if missing:
        raise missing
