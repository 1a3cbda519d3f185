"""A run among separate parties, whatever its model: opening it, coordinating it, and taking part in it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fedchain.api.cards import read_card
from fedchain.api.checking import store_of
from fedchain.api.outcome import Trained, conclude, require_room
from fedchain.api.statements import lodge
from fedchain.errors import FedchainError, InputError
from fedchain.federation import costs
from fedchain.federation.attendance import longest_wait
from fedchain.federation.coordinator import Coordinator
from fedchain.federation.member import Member
from fedchain.federation.planning import Cast, Genesis, plan_run
from fedchain.federation.replica import Replica
from fedchain.federation.settings import Settings
from fedchain.federation.terminal import Terminal, Train
from fedchain.files import StrPath
from fedchain.ledger.anchoring import Anchoring
from fedchain.ledger.registry import Registry
from fedchain.ledger.standing import Stage
from fedchain.progress import Progress, notices, silent
from fedchain.protocol.checks import Broken, CannotTell, Check
from fedchain.protocol.manifest import Party
from fedchain.protocol.messages import Dispute, Reason
from fedchain.protocol.run import Run, RunRef
from fedchain.protocol.signing import Signer
from fedchain.provenance import history
from fedchain.provenance.convictions import convict, conviction
from fedchain.storage.home import Home
from fedchain.storage.nodes import Access, refuse_well_known
from fedchain.storage.own_keys import own_signer
from fedchain.storage.run_store import RunStore
from fedchain.storage.store import Store
from fedchain.waiting import patiently

log = logging.getLogger("fedchain")

Card = Party | StrPath


@dataclass(frozen=True)
class Plan:
    """A run as its parties should read it before they take part."""

    run: str | None
    """None for a dry run."""
    coordinator: str
    members: list[history.Member]
    witnesses: list[Party]
    threshold: int
    settings: dict[str, object]
    parent: str | None
    costs: costs.Costs

    @classmethod
    def of(cls, run: Run, *, opened: bool = True) -> "Plan":
        m = run.manifest
        return cls(
            str(run.ref) if opened else None,
            m.coordinator,
            history.members(run),
            list(m.witnesses),
            m.threshold,
            history.settings(run),
            m.parent.run if m.parent else None,
            costs.estimate(run),
        )


OnPlan = Callable[[Plan], None]


def open_planned(
    genesis: Genesis,
    settings: Settings,
    members: Sequence[Card],
    witnesses: Sequence[Card],
    store: StrPath,
    access: Access,
    registry_address: str | None,
    dry_run: bool,
    on_plan: OnPlan | None,
) -> Plan:
    roster, chosen = list(map(read_card, members)), list(map(read_card, witnesses))
    if access.current_chain().embedded:
        raise InputError("Other parties cannot reach the embedded chain. Name a node with `rpc=`.")
    registry, sender = access.registry_for_new_run(registry_address)
    run = plan_run(genesis, Cast(registry.chain.id, registry.address, sender.address, roster, chosen), settings)
    for address in run.names:
        refuse_well_known(registry.chain, address)
    plan = Plan.of(run, opened=False)
    if on_plan:
        on_plan(plan)
    sender.require_funds(plan.costs.gas, "this run")
    if dry_run:
        return plan
    shared = RunStore(Store(store, create=True), run)
    shared.publish(genesis.weights, genesis.files)
    access.home.remember(f"runs/{run.id}/store", shared.store.url)
    access.home.trust(run)
    patiently(Anchoring(registry, sender, run).catch_up, longest_wait(run))
    return Plan.of(run)


def coordinate(
    run: str,
    *,
    out: StrPath,
    store: StrPath | None = None,
    home: StrPath | None = None,
    rpc: str | None = None,
    key: StrPath | None = None,
    confirmations: int | None = None,
    progress: Progress = silent,
) -> Trained:
    """Be the coordinator of a run that this key opened, from wherever the run has got to."""
    access, ref = Access(Home(home), rpc, confirmations, key), RunRef.parse(run)
    shared, registry, files = _reach(ref, store, access)
    sender = access.coordinator_of(shared.run, registry.chain)
    require_room(Path(out), ref)
    _adopt(access.home, shared)
    with access.home.journal(shared.run, "coordinator") as journal:
        coordinator = Coordinator(shared, journal, registry, sender, progress)
        state = coordinator.train()
        coordinator.finalise()
        return conclude(Path(out), shared, state, files, access)


def attend(
    run: str,
    store: StrPath | None,
    out: StrPath,
    access: Access,
    prepare: Callable[[Run, dict[str, bytes]], Train],
    progress: Progress,
    on_plan: OnPlan | None,
    follow_tally: bool = False,
) -> Trained:
    """Be a terminal. `prepare` gets the run and its pinned files, and builds the local training."""
    ref, home = RunRef.parse(run), access.home
    shared, registry, files = _reach(ref, store, access)
    roster = [party.address for party in shared.run.manifest.terminals]
    signer = own_signer(shared.run, access, roster, "a terminal on the run's roster")
    refuse_well_known(registry.chain, signer.address)
    if follow_tally and signer.address in shared.run.terms.witnesses:
        raise InputError("This terminal is a witness, so it must replay every vote. Leave out `follow_tally=True`.")
    if patiently(partial(registry.standing, ref.id), longest_wait(shared.run)).stage is Stage.UNKNOWN:
        raise CannotTell(Check.ANCHORS, "the registry does not know this run", remedy="Try again once it is open.")
    if convicted := conviction(home, shared.run):
        raise _disputed(convicted.finding(), shared, convicted.evidence, registry, access, signer)
    if on_plan:
        on_plan(Plan.of(shared.run))
    index = roster.index(signer.address)
    partners = ", ".join(shared.run.name(t) for t in shared.run.groups[shared.run.group_of[index]] if t != index)
    notices.info(
        "This terminal is %s, in group %d with %s.",
        shared.run.name(index),
        shared.run.group_of[index] + 1,
        partners or "nobody",
    )
    train = prepare(shared.run, files)
    require_room(Path(out), ref)
    _adopt(home, shared)

    with home.journal(shared.run, "terminal") as journal:
        replica = patiently(partial(Replica, shared, journal, follow_tally), longest_wait(shared.run))
        terminal = Terminal(shared, journal, index, signer, train)
        member = Member(replica, terminal, registry, progress)
        try:
            member.train()
            member.finish(home, signer)
        except Broken as fault:
            if fault.check is Check.REVOCATION:
                raise
            raise _disputed(fault, shared, replica.evidence(), registry, access, signer) from None
        trained = conclude(Path(out), shared, replica.state, files, access)
        terminal.forget()
        journal.compact()
    return trained


def _reach(ref: RunRef, store: StrPath | None, access: Access) -> tuple[RunStore, Registry, dict[str, bytes]]:
    """A party that has been here before outlasts an outage. On a first visit, a mistake is more likely."""
    known = access.home.trusted(ref.id)

    def reach() -> tuple[RunStore, Registry, dict[str, bytes]]:
        shared = RunStore.open(store_of(access.home, ref, store), ref.id)
        if shared.run.ref != ref:
            raise Broken(Check.TRUST, "the store's run is on another registry", expected=ref, found=shared.run.ref)
        return shared, access.registry_of(ref, joining=True), shared.files()

    return patiently(reach, longest_wait(known) if known else 0)


def _adopt(home: Home, shared: RunStore) -> None:
    if home.trusted(shared.run.id) is None:
        home.trust(shared.run)
    home.remember(f"runs/{shared.run.id}/store", shared.store.url)


def _disputed(
    fault: Broken, shared: RunStore, evidence: str, registry: Registry, access: Access, signer: Signer
) -> Broken:
    """Remember the fault and dispute it. Whatever goes wrong here, the fault is what the user must see."""
    run, home = shared.run, access.home
    try:
        convict(home, run, fault, evidence)
        signed = home.sign_once(run, signer, Dispute(run.id, fault.round or 0, Reason.BAD_RECORD, evidence))
        lodged = lodge(run, shared, registry, access, signer.address, signed)
        fault.remedy = f"This terminal has stopped and will not witness. {lodged.text()}"
    except FedchainError as error:
        log.error("Could not lodge a dispute: %s", error)
    return fault
