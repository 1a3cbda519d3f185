"""Verifying a model, auditing a store, and looking runs up."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from fedchain.errors import InputError, Unavailable
from fedchain.files import StrPath
from fedchain.ledger.registry import Registry
from fedchain.progress import Progress, Status, silent
from fedchain.protocol.checks import Check, Finding
from fedchain.protocol.replay import State
from fedchain.protocol.run import Run, RunRef
from fedchain.provenance import verify as verifying
from fedchain.provenance.audit import Audit, Auditor, OnRound
from fedchain.provenance.checklist import Judgement
from fedchain.provenance.history import RunHistory, describe, fetch_run
from fedchain.provenance.turns import Round
from fedchain.provenance.verdicts import Snapshot
from fedchain.storage import model_folder
from fedchain.storage.home import Home
from fedchain.storage.nodes import Access
from fedchain.storage.store import Store


@dataclass(frozen=True)
class RunSummary:
    run: str
    stage: str
    anchored_rounds: int | None
    updates: int
    terminals: int
    simulated: bool


def verify(
    model: StrPath,
    *,
    run: str | None = None,
    accept_disputes: Iterable[str] = (),
    home: StrPath | None = None,
    rpc: str | None = None,
    confirmations: int | None = None,
) -> Judgement:
    """Is this folder exactly the final model of a trusted run, neither revoked nor disputed?"""
    return verifying.verify(Path(model), Access(Home(home), rpc, confirmations), RunRef.named(run), accept_disputes)


def audit(
    store: StrPath,
    *,
    run: str | None = None,
    accept_disputes: Iterable[str] = (),
    home: StrPath | None = None,
    rpc: str | None = None,
    confirmations: int | None = None,
    progress: Progress = silent,
) -> Audit:
    """Replay a run from its store, and compare it with the chain."""
    auditor = Auditor(Access(Home(home), rpc, confirmations), reporting(progress), accept_disputes)
    return auditor.audit(Store(store), RunRef.named(run))


def runs(*, home: StrPath | None = None, rpc: str | None = None, confirmations: int | None = None) -> list[RunSummary]:
    """The runs that this home opened or joined, oldest first."""
    access, found = Access(Home(home), rpc, confirmations), []
    registries: dict[tuple[int, str], Registry | None] = {}
    for run in filter(None, map(access.home.trusted, access.home.run_ids())):
        place, stage, rounds = (run.ref.chain, run.ref.registry), "out of reach", None
        try:
            if place not in registries:
                registries[place] = access.registry_of(run.ref)
            if registry := registries[place]:
                standing = registry.standing(run.id)
                stage, rounds = standing.stage.name.lower() + ", disputed" * bool(standing.disputes), standing.rounds
        except (Finding, Unavailable):
            registries[place] = None
        m = run.manifest
        found.append(RunSummary(str(run.ref), stage, rounds, m.updates, len(m.terminals), m.simulated))
    return found


def history(
    run: StrPath,
    *,
    store: StrPath | None = None,
    home: StrPath | None = None,
    rpc: str | None = None,
    confirmations: int | None = None,
) -> RunHistory:
    """A run's members, settings, rounds and lineage. `run` is a run, or a model folder.

    A folder whose files are not those of a trusted run raises `Broken`: it has no provenance.
    """
    access = Access(Home(home), rpc, confirmations)
    ref = resolve(run)
    if Path(run).is_dir():
        judgement = verifying.verify(Path(run), access)
        if judgement.finding and judgement.finding.check in (Check.TRUST, Check.FILES, Check.WEIGHTS):
            raise judgement.finding
    registry = access.registry_of(ref)
    found = fetch_run(ref, registry, access, Store(store) if store else None)
    return describe(found, Snapshot.of(registry, found), access)


def resolve(run: StrPath) -> RunRef:
    """A run as the user wrote it, or the run that a model folder claims."""
    if Path(run).is_dir() or ":" not in os.fspath(run):
        return model_folder.read_run(Path(run)).ref
    return RunRef.parse(os.fspath(run))


def store_of(home: Home, ref: RunRef, url: StrPath | None) -> Store:
    """The store named, or the one that this home last used for the run."""
    url = url or home.recall(f"runs/{ref.id}/store", str)
    if url is None:
        raise InputError("This home does not know that run's store. Name it with `store=`.")
    return Store(url)


def reporting(progress: Progress) -> OnRound:
    def report(run: Run, state: State, round: Round) -> None:
        progress(Status("Auditing", state.updates, run.manifest.updates))

    return report
