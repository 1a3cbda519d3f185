"""Does every round in this store hold from genesis, and agree with the chain?"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

from fedchain.errors import InputError, Unavailable
from fedchain.ledger.standing import Stage
from fedchain.protocol.checks import Broken, CannotTell, Check, Verdict
from fedchain.protocol.evidence import proven_records
from fedchain.protocol.messages import Dispute
from fedchain.protocol.replay import Anchor, State, finished
from fedchain.protocol.run import COORDINATOR, Run, RunRef
from fedchain.provenance.checklist import Checklist, Judgement, caveats
from fedchain.provenance.convictions import convict, conviction
from fedchain.provenance.rounds import replay_store
from fedchain.provenance.settlement import Settlement
from fedchain.provenance.turns import Participation, Round, Rounds, Turns
from fedchain.provenance.verdicts import Snapshot, check_standing, check_trust, take_snapshot
from fedchain.storage.home import Home
from fedchain.storage.nodes import Access
from fedchain.storage.run_store import RunStore, run_ids
from fedchain.storage.store import Store

CHECKS = tuple(check for check in Check if check is not Check.WEIGHTS)
ROUND_CHECKS = CHECKS[CHECKS.index(Check.RECORD) : CHECKS.index(Check.MODEL_HASH) + 1]
UNFINISHED = (Check.LENGTH, Check.FINAL, Check.GROUP_KEYS)
"""What may fail to tell in a run whose rounds are sound so far. No sum depends on withheld keys."""

OnRound = Callable[[Run, State, Round], None]


@dataclass(frozen=True)
class Audit(Judgement):
    """`model_hash`, `rounds` and `updates` are as far as replay got."""

    rounds: int = 0
    updates: int = 0
    void_rounds: Rounds = field(default_factory=Rounds)
    turns: list[Turns] = field(default_factory=list)
    unsubmitted_disputes: list[str] = field(default_factory=list)
    """Parties whose signed dispute is in the store, but not on the chain."""

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"void_rounds": asdict(self.void_rounds), "turns": list(map(asdict, self.turns))}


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


class Auditor:
    """Audits one run. Afterwards its attributes hold what it saw, as far as it got."""

    def __init__(self, access: Access, on_round: OnRound | None = None, accept: Iterable[str] = ()) -> None:
        self.checklist = Checklist(CHECKS)
        self.store: RunStore | None = None
        self.state: State | None = None
        self.anchored: State | None = None
        """The state after as many rounds as the chain holds."""
        self.snapshot: Snapshot | None = None
        self._access = access
        self._on_round = on_round
        self._settlement = Settlement(access.home, accept)
        self._contested: dict[int, str | None] = {}
        """For each round that a dispute has evidence of, the hash of its record in the store."""

    def audit(self, objects: Store, named: RunRef | None) -> Audit:
        checklist, details = self.checklist, {}
        with checklist.checking(Check.MANIFEST):
            self.store = RunStore.open(objects, find_run(objects, self._access.home, named))
        run = self.store.run if self.store else None
        if self.store and run:
            with checklist.checking(Check.TRUST):
                check_trust(self._access.home, run.ref, named)
            if checklist.passed(Check.TRUST):
                details = self._audit_run(self.store)
        claimed, model = str(run.ref) if run else None, self.state.model if self.state else None
        return Audit(checklist.finding(), checklist.results, claimed, model, caveats(run), **details)

    def _audit_run(self, store: RunStore) -> dict[str, Any]:
        checklist, run, participation = self.checklist, store.run, Participation(store.run)
        # The chain is read first, so that a live run's store is never behind it.
        snapshot = self.snapshot = take_snapshot(checklist, self._access, run)
        on_chain = snapshot.disputes if snapshot else {}
        in_store: dict[str, Dispute] = {}
        with checklist.checking(Check.FILES):
            in_store = {party: signed.message for party, signed in store.statements(Dispute, run.names).items()}
            store.files()
        disputes = self._settlement.known(run, on_chain)
        shown = [(run.names.get(party, party), d.evidence) for party, d in (*disputes.items(), *in_store.items())]
        if own := conviction(self._access.home, run):
            shown.append(("this home", own.evidence))
        evidence = [(party, *record) for party, pieces in shown for record in proven_records(run, pieces)]
        self._contested = dict.fromkeys(round for _, round, _ in evidence)

        with checklist.checking(Check.GENESIS):
            self._reach(store.genesis())
        if self.state:
            with checklist.checking(*ROUND_CHECKS):
                self._replay(store, self.state, participation)
        if state := self.state:
            self._judge_history(store, state, evidence)
        if isinstance(finding := checklist.finding(), Broken):
            convict(self._access.home, run, finding)
        if snapshot:
            self._settle(disputes)
            check_standing(checklist, run, snapshot, self._settlement)
        return {
            "rounds": state.round if state else 0,
            "updates": state.updates if state else 0,
            "void_rounds": participation.void_rounds,
            "turns": participation.turns,
            "unsubmitted_disputes": [run.names[party] for party in in_store if snapshot and party not in on_chain],
        }

    def _replay(self, store: RunStore, genesis: State, participation: Participation) -> None:
        state = genesis
        for state, round, withheld_keys in replay_store(store, genesis):
            self._reach(state)
            participation.add(round)
            if withheld_keys and not self.checklist.results[Check.GROUP_KEYS]:
                self.checklist.note(withheld_keys)
            if self._on_round:
                self._on_round(store.run, state, round)
        if self.snapshot and state.round < self.snapshot.standing.rounds and not finished(store.run, state):
            problem = "the store lacks a record, signed by the coordinator, of a round that the chain holds"
            raise CannotTell(Check.RECORD, problem, round=state.round + 1, party=COORDINATOR)

    def _reach(self, state: State) -> None:
        self.state = state
        if self.snapshot and state.round == self.snapshot.standing.rounds:
            self.anchored = state
        if state.round in self._contested:
            self._contested[state.round] = state.record

    def _judge_history(self, store: RunStore, state: State, evidence: list[tuple[str, int, str]]) -> None:
        if snapshot := self.snapshot:
            with self.checklist.checking(Check.ANCHORS):
                self._check_anchors(store, state, snapshot)
            with self.checklist.checking(Check.LENGTH):
                self._check_length(store.run, state, snapshot)
        with self.checklist.checking(Check.FORK):
            for _, round, record in evidence:  # Where replay did not reach, the pieces can still contradict each other.
                if self._contested[round] is None and not finished(store.run, state):
                    self._contested[round] = record
                    self.checklist.note(CannotTell(Check.FORK, "replay did not reach a disputed record", round=round))
            for party, round, record in evidence:
                if record != (other := self._contested[round] or "none"):
                    problem = f"the coordinator signed another record of this round, and showed it to {party}"
                    raise Broken(Check.FORK, problem, round=round, party=COORDINATOR, expected=other, found=record)

    def _settle(self, disputes: dict[str, Dispute]) -> None:
        """Decide which bad-record disputes this audit has refuted."""
        checklist, state = self.checklist, self.state
        if state is None:
            return
        self._settlement.withheld = checklist.results[Check.VOTE_FILE] is Verdict.CANNOT_TELL
        if checklist.finding(*UNFINISHED, Check.REVOCATION, Check.DISPUTES) is None:
            whole = checklist.passed(Check.LENGTH)
            self._settlement.refuted = {party for party, d in disputes.items() if whole or d.round <= state.round}

    def _check_anchors(self, store: RunStore, state: State, snapshot: Snapshot) -> None:
        standing, reached = snapshot.standing, self.anchored
        if standing.stage is Stage.UNKNOWN:
            raise CannotTell(Check.ANCHORS, "the registry does not know this run", remedy="Try again once it is open.")
        if reached and reached.head == standing.head:
            return
        # The stored head says that they differ. Only the logs, if the node still has them, can say where.
        with suppress(Unavailable):
            for anchored in islice(snapshot.registry.anchors(store.run.id, standing), state.round):
                if signed := store.record(anchored.round):
                    _compare(Anchor.of(store.run, signed.message), anchored)
        if reached:
            problem = "the chain holds other rounds than the store"
            raise Broken(Check.ANCHORS, problem, party=COORDINATOR, expected=reached.head, found=standing.head)
        raise CannotTell(Check.ANCHORS, "replay did not reach the last anchored round")

    def _check_length(self, run: Run, state: State, snapshot: Snapshot) -> None:
        standing, planned = snapshot.standing, run.manifest.updates
        if finished(run, state) and standing.rounds > state.round:
            problem, round = "the chain holds rounds after the last update", state.round + 1
            raise Broken(
                Check.LENGTH, problem, round=round, party=COORDINATOR, expected=state.round, found=standing.rounds
            )
        if standing.finalised_at and self.anchored and (found := self.anchored.updates) != planned:
            problem, round = "the run was finalised before its last update", standing.rounds
            raise Broken(Check.LENGTH, problem, round=round, party=COORDINATOR, expected=planned, found=found)
        if not finished(run, state):
            problem = f"the store has {state.updates} of the run's {planned} updates"
            raise CannotTell(Check.LENGTH, problem, remedy="Try again once the run has finished.")


def _compare(stored: Anchor, anchored: Anchor) -> None:
    for name in ("model", "voters", "step", "record"):
        if (expected := getattr(stored, name)) != (found := getattr(anchored, name)):
            problem = f"the chain and the store differ in this round's {name}"
            raise Broken(Check.ANCHORS, problem, round=stored.round, party=COORDINATOR, expected=expected, found=found)
