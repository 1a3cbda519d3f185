"""Where a model came from: its run, the run's parents, and every round, as the chain has them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from fedchain.context import Context
from fedchain.errors import Unavailable
from fedchain.ledger.registry import Registry
from fedchain.ledger.standing import Anchored, Stage
from fedchain.protocol.checks import CannotTell, Check, Finding
from fedchain.protocol.manifest import Parent
from fedchain.protocol.run import Run, RunRef
from fedchain.provenance.checklist import caveats
from fedchain.provenance.verdicts import Snapshot
from fedchain.storage.run_store import RunStore
from fedchain.storage.store import Store

MOST_ANCESTORS = 100


@dataclass(frozen=True)
class RosterEntry:
    name: str
    address: str
    group: int


@dataclass(frozen=True)
class WitnessStatus:
    name: str
    address: str
    signed: bool


@dataclass(frozen=True)
class DisputeSummary:
    party: str
    round: int
    reason: str


@dataclass(frozen=True)
class Ancestor:
    run: str
    model_hash: str
    """The weights that its child says it took."""
    stage: str
    confirmed: bool
    """Whether the chain has those weights as one of this run's rounds."""


@dataclass(frozen=True)
class RunHistory:
    run: str
    stage: str
    trusted: bool
    """Whether this home opened or joined the run."""
    caveats: tuple[str, ...]
    coordinator: str
    members: list[RosterEntry]
    witnesses: list[WitnessStatus]
    threshold: int
    settings: dict[str, object]
    model_hash: str | None
    """After the last anchored round."""
    opened_block: int | None
    opening_transaction: str | None
    final_block: int | None
    final_transaction: str | None
    disputes: list[DisputeSummary]
    parents: list[Ancestor]
    """Nearest first."""
    anchored_rounds: int
    rounds: list[Anchored] | None
    """None if the node no longer has the logs."""


def fetch_run(ref: RunRef, registry: Registry, context: Context, store: Store | None = None) -> Run:
    """A run's manifest from the home, the store or the chain's logs. The id proves it, whatever the source."""
    run = context.home.trusted(ref.id) or (RunStore.open(store, ref.id).run if store else None)
    if run is None and (standing := registry.standing(ref.id)).stage is not Stage.UNKNOWN:
        run = registry.logged_run(ref.id, standing)
    if run is None or run.ref != ref:
        problem = "neither this home nor the chain's logs have that run's manifest"
        raise CannotTell(Check.MANIFEST, problem, remedy="Check the run, or name its store with `store=`.")
    return run


def describe(run: Run, snapshot: Snapshot, context: Context) -> RunHistory:
    manifest, registry, standing = run.manifest, snapshot.registry, snapshot.standing
    opened = standing.stage is not Stage.UNKNOWN
    rounds = None
    with suppress(Unavailable):
        rounds = list(registry.anchors(run.id, standing)) if opened else []
    return RunHistory(
        run=str(run.ref),
        stage=standing.stage.name.lower(),
        trusted=context.home.trusted(run.id) is not None,
        caveats=caveats(run),
        coordinator=manifest.coordinator,
        members=members(run),
        witnesses=[
            WitnessStatus(party.name, party.address, bool(standing.signers >> i & 1))
            for i, party in sorted(enumerate(manifest.witnesses), key=lambda pair: pair[1].name)
        ],
        threshold=manifest.threshold,
        settings=settings(run),
        model_hash=standing.model if opened else None,
        opened_block=standing.opened_at or None,
        opening_transaction=registry.transaction_of("Opened", run.id, standing.opened_at),
        final_block=standing.finalised_at or None,
        final_transaction=registry.transaction_of("Finalised", run.id, standing.finalised_at),
        disputes=[DisputeSummary(run.names[a], d.round, d.reason.label) for a, d in snapshot.disputes.items()],
        parents=list(islice(_ancestors(manifest.parent, registry, context), MOST_ANCESTORS)),
        anchored_rounds=standing.rounds,
        rounds=rounds,
    )


def members(run: Run) -> list[RosterEntry]:
    return [
        RosterEntry(party.name, party.address, run.group_of[i] + 1) for i, party in enumerate(run.manifest.terminals)
    ]


def settings(run: Run) -> dict[str, object]:
    """What the protocol enforces comes last, so that no advisory setting can pose as it."""
    fields = ("updates", "votes", "groups_per_round", "seed", "deadline", "patience", "max_lag", "parameters")
    return {**run.manifest.settings, **{name: getattr(run.manifest, name) for name in fields}}


def _ancestors(parent: Parent | None, registry: Registry, context: Context) -> Iterator[Ancestor]:
    """The line ends at a parent whose chain or manifest is out of reach."""
    while parent:
        ref, stage, confirmed, older = RunRef.parse(parent.run), "out of reach", False, None
        with suppress(Finding, Unavailable):
            if (ref.chain, ref.registry) != (registry.chain.id, registry.address):
                registry = Context(context.home.path).registry_of(ref)
            standing = registry.standing(ref.id)
            stage = standing.stage.name.lower()
            models = (anchored.model for anchored in registry.anchors(ref.id, standing))
            confirmed = standing.stage is not Stage.UNKNOWN and (
                parent.model == standing.model or parent.model in models
            )
            older = fetch_run(ref, registry, context).manifest.parent
        yield Ancestor(parent.run, parent.model, stage, confirmed)
        parent = older
