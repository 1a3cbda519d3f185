"""Is the store's history the one on the chain, and the only one that the coordinator has shown to anybody?"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice

from fedchain.errors import Unavailable
from fedchain.ledger.standing import Filed, Stage
from fedchain.protocol.checks import Broken, CannotTell, Check
from fedchain.protocol.evidence import proven_records
from fedchain.protocol.replay import Anchor, State, finished
from fedchain.protocol.run import COORDINATOR, Run
from fedchain.provenance.verdicts import Snapshot
from fedchain.storage.home import Home
from fedchain.storage.run_store import RunStore

Shown = list[tuple[str, int, str]]
"""Records that the coordinator provably signed: to whom it showed each, and its round and hash."""


def shown_records(home: Home, run: Run, disputes: Iterable[Filed]) -> Shown:
    evidence = [(run.names.get(filed.party, filed.party), filed.dispute.evidence) for filed in disputes]
    if own := home.conviction(run.id).read():
        evidence.append(("this home", own.evidence))
    return [(party, *record) for party, pieces in evidence for record in proven_records(run, pieces)]


def check_anchors(store: RunStore, state: State, anchored: State | None, snapshot: Snapshot) -> None:
    standing = snapshot.standing
    if standing.stage is Stage.UNKNOWN:
        raise CannotTell(Check.ANCHORS, "the registry does not know this run", remedy="Try again once it is open.")
    if anchored and anchored.head == standing.head:
        return
    # The stored head says that they differ. Only the logs, if the node still has them, can say where.
    with suppress(Unavailable):
        for anchor in islice(snapshot.registry.anchors(store.run.id, standing), state.round):
            if signed := store.record(anchor.round):
                _compare(Anchor.of(store.run, signed.message), anchor)
    if anchored:
        problem = "the chain holds other rounds than the store"
        raise Broken(Check.ANCHORS, problem, party=COORDINATOR, expected=anchored.head, found=standing.head)
    raise CannotTell(Check.ANCHORS, "replay did not reach the last anchored round")


def _compare(stored: Anchor, anchored: Anchor) -> None:
    for name in ("model", "voters", "step", "record"):
        if (expected := getattr(stored, name)) != (found := getattr(anchored, name)):
            problem = f"the chain and the store differ in this round's {name}"
            raise Broken(Check.ANCHORS, problem, round=stored.round, party=COORDINATOR, expected=expected, found=found)


def check_length(run: Run, state: State, anchored: State | None, snapshot: Snapshot) -> None:
    standing, planned = snapshot.standing, run.manifest.updates
    if finished(run, state) and standing.rounds > state.round:
        problem, round = "the chain holds rounds after the last update", state.round + 1
        raise Broken(Check.LENGTH, problem, round=round, party=COORDINATOR, expected=state.round, found=standing.rounds)
    if standing.stage is Stage.FINAL and anchored and anchored.updates != planned:
        problem, round = "the run was finalised before its last update", standing.rounds
        raise Broken(Check.LENGTH, problem, round=round, party=COORDINATOR, expected=planned, found=anchored.updates)
    if not finished(run, state):
        problem = f"the store has {state.updates} of the run's {planned} updates"
        raise CannotTell(Check.LENGTH, problem, remedy="Try again once the run has finished.")


def check_fork(shown: Shown, replayed: Mapping[int, str], whole: bool) -> None:
    """`replayed` has the store's record hash for each round in `shown`, or nothing if replay did not get there."""
    unreached = {} if whole else {round: record for _, round, record in reversed(shown) if not replayed[round]}
    for party, round, record in shown:  # Where replay did not reach, the records can still contradict each other.
        if record != (other := replayed[round] or unreached.get(round, "none")):
            problem = f"the coordinator signed another record of this round, and showed it to {party}"
            raise Broken(Check.FORK, problem, round=round, party=COORDINATOR, expected=other, found=record)
    if unreached:
        raise CannotTell(Check.FORK, "replay did not reach a disputed record", round=min(unreached))
