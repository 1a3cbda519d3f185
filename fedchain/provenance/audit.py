"""Does every round in this store hold from genesis, and agree with the chain?"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

from fedchain.context import Context
from fedchain.errors import InputError, Unavailable
from fedchain.ledger.standing import Stage
from fedchain.progress import Status
from fedchain.protocol.checks import Broken, CannotTell, Check, Finding, Verdict
from fedchain.protocol.evidence import proven_records
from fedchain.protocol.messages import Dispute
from fedchain.protocol.replay import Anchor, State, finished
from fedchain.protocol.run import COORDINATOR, Run, RunRef
from fedchain.provenance.checklist import Checklist, Judgement, caveats, first_finding
from fedchain.provenance.rounds import replay_store
from fedchain.provenance.settlement import check_disputes, convict, known_disputes
from fedchain.provenance.turns import Participation, Round, Rounds, Turns
from fedchain.provenance.verdicts import Snapshot, check_final, check_trust, check_unrevoked, take_snapshot
from fedchain.storage.home import Home
from fedchain.storage.run_store import RunStore, run_ids
from fedchain.storage.store import Store

CHECKS = tuple(check for check in Check if check is not Check.WEIGHTS)
ROUND_CHECKS = CHECKS[CHECKS.index(Check.RECORD) : CHECKS.index(Check.MODEL_HASH) + 1]
UNFINISHED = (Check.LENGTH, Check.FINAL, Check.GROUP_KEYS)
"""What may fail to tell in a run whose rounds are sound so far. No sum depends on withheld keys."""

_Shown = list[tuple[str, int, str]]
"""Records that the coordinator provably signed: to whom it showed each, and its round and hash."""


@dataclass(frozen=True)
class Replayed:
    """What the audit of a trusted run read and recomputed."""

    store: RunStore
    snapshot: Snapshot | None
    state: State | None
    """After the last round that held."""
    anchored: State | None
    """After as many rounds as the chain holds."""


@dataclass(frozen=True)
class Audit(Judgement):
    """`model_hash`, `rounds` and `updates` are as far as replay got."""

    findings: tuple[Finding, ...] = field(repr=False)
    replayed: Replayed | None = field(default=None, repr=False, compare=False)
    rounds: int = 0
    updates: int = 0
    void_rounds: Rounds = field(default_factory=Rounds)
    turns: list[Turns] = field(default_factory=list)
    unsubmitted_disputes: list[str] = field(default_factory=list)
    """Parties whose signed dispute is in the store, but not on the chain."""

    def require_all_but(self, *excused: Check) -> Replayed:
        """Raise, unless every check holds or is an `excused` one that could not tell."""
        if finding := first_finding(self.findings, excused):
            raise finding
        assert self.replayed is not None
        return self.replayed

    def to_json(self) -> dict[str, Any]:
        value = {name: part for name, part in super().to_json().items() if name not in ("findings", "replayed")}
        return value | {"void_rounds": asdict(self.void_rounds), "turns": list(map(asdict, self.turns))}


def audit(
    objects: Store,
    context: Context,
    named: RunRef | None = None,
    accept: Iterable[str] = (),
    on_round: Callable[[Round], None] = lambda _: None,
) -> Audit:
    """The checks of docs/protocol.md, in its order."""
    checklist, home, store = Checklist(CHECKS), context.home, None
    with checklist.checking(Check.MANIFEST):
        store = RunStore.open(objects, find_run(objects, home, named))
    if store is None:
        return Audit(checklist.finding(), checklist.results, None, None, (), checklist.findings)
    run, claimed = store.run, str(store.run.ref)
    with checklist.checking(Check.TRUST):
        check_trust(home, run.ref, named)
    if not checklist.passed(Check.TRUST):
        return Audit(checklist.finding(), checklist.results, claimed, None, caveats(run), checklist.findings)

    # The chain and its registry are checked out of turn, so that a live run's store is never behind what they say.
    snapshot = take_snapshot(checklist, context, run)
    disputes, in_store = known_disputes(home, run, snapshot.disputes if snapshot else {}), {}
    with checklist.checking(Check.FILES):
        in_store = {party: signed.message for party, signed in store.statements(Dispute, run.names).items()}
        store.files()
    shown = _shown_records(home, run, disputes, in_store)

    state = anchored = None
    participation, records = Participation(run), {round: "" for _, round, _ in shown}
    anchored_rounds = snapshot.standing.rounds if snapshot else None
    with checklist.checking(Check.GENESIS):
        state = store.genesis()
    if state:
        anchored, records[0] = state if anchored_rounds == 0 else None, state.record
        with checklist.checking(*ROUND_CHECKS):
            for state, round, withheld_keys in replay_store(store, state, anchored_rounds or 0):  # noqa: B020
                anchored = state if state.round == anchored_rounds else anchored
                if state.round in records:
                    records[state.round] = state.record
                if withheld_keys and not checklist.results[Check.GROUP_KEYS]:
                    checklist.note(withheld_keys)
                participation.add(round)
                on_round(round)
                context.progress(Status("Auditing", state.updates, run.manifest.updates))
        if snapshot:
            with checklist.checking(Check.ANCHORS):
                _check_anchors(store, state, anchored, snapshot)
            with checklist.checking(Check.LENGTH):
                _check_length(run, state, anchored, snapshot)
        with checklist.checking(Check.FORK):
            _check_fork(shown, records, finished(run, state))
    if isinstance(finding := checklist.finding(), Broken):
        convict(home, run, finding)

    if snapshot:
        refuted = _refuted(checklist, state, disputes)
        withheld = checklist.results[Check.VOTE_FILE] is Verdict.CANNOT_TELL
        with checklist.checking(Check.REVOCATION):
            check_unrevoked(snapshot)
        with checklist.checking(Check.FINAL):
            check_final(snapshot)
        with checklist.checking(Check.DISPUTES):
            check_disputes(home, run, snapshot, accept, refuted, withheld)

    return Audit(
        checklist.finding(),
        checklist.results,
        claimed,
        state.model if state else None,
        caveats(run),
        checklist.findings,
        Replayed(store, snapshot, state, anchored),
        rounds=state.round if state else 0,
        updates=state.updates if state else 0,
        void_rounds=participation.void_rounds,
        turns=participation.turns,
        unsubmitted_disputes=[run.names[party] for party in in_store if snapshot and party not in snapshot.disputes],
    )


def find_run(store: Store, home: Home, named: RunRef | None) -> str:
    """The id of the run that the user means."""
    if named:
        return named.id
    ids = run_ids(store)
    if not ids:
        raise InputError(f"There is no run in {store.url}. Name a store, such as OUT/store.")
    trusted = [run_id for run_id in ids if home.trusted(run_id)]
    if len(trusted) > 1:
        raise InputError(f"{store.url} holds {len(ids)} runs. Choose one with `run=`; `fedchain runs` lists them.")
    return (trusted or ids)[0]


def _shown_records(home: Home, run: Run, *disputes: Mapping[str, Dispute]) -> _Shown:
    evidence = [(run.names.get(party, party), d.evidence) for found in disputes for party, d in found.items()]
    if own := home.conviction(run.id).read():
        evidence.append(("this home", own.evidence))
    return [(party, *record) for party, pieces in evidence for record in proven_records(run, pieces)]


def _check_anchors(store: RunStore, state: State, anchored: State | None, snapshot: Snapshot) -> None:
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


def _check_length(run: Run, state: State, anchored: State | None, snapshot: Snapshot) -> None:
    standing, planned = snapshot.standing, run.manifest.updates
    if finished(run, state) and standing.rounds > state.round:
        problem, round = "the chain holds rounds after the last update", state.round + 1
        raise Broken(Check.LENGTH, problem, round=round, party=COORDINATOR, expected=state.round, found=standing.rounds)
    if standing.finalised_at and anchored and anchored.updates != planned:
        problem, round = "the run was finalised before its last update", standing.rounds
        raise Broken(Check.LENGTH, problem, round=round, party=COORDINATOR, expected=planned, found=anchored.updates)
    if not finished(run, state):
        problem = f"the store has {state.updates} of the run's {planned} updates"
        raise CannotTell(Check.LENGTH, problem, remedy="Try again once the run has finished.")


def _check_fork(shown: _Shown, replayed: Mapping[int, str], whole: bool) -> None:
    """`replayed` has the store's record hash for each round in `shown`, or nothing if replay did not get there."""
    unreached = {} if whole else {round: record for _, round, record in reversed(shown) if not replayed[round]}
    for party, round, record in shown:  # Where replay did not reach, the records can still contradict each other.
        if record != (other := replayed[round] or unreached.get(round, "none")):
            problem = f"the coordinator signed another record of this round, and showed it to {party}"
            raise Broken(Check.FORK, problem, round=round, party=COORDINATOR, expected=other, found=record)
    if unreached:
        raise CannotTell(Check.FORK, "replay did not reach a disputed record", round=min(unreached))


def _refuted(checklist: Checklist, state: State | None, disputes: Mapping[str, Dispute]) -> set[str]:
    """The parties whose dispute is of a record that this audit has found sound."""
    if state is None or checklist.finding(*UNFINISHED, Check.REVOCATION, Check.DISPUTES):
        return set()
    return {party for party, d in disputes.items() if checklist.passed(Check.LENGTH) or d.round <= state.round}
