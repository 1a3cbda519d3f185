"""A separate party's whole part in a run, from reaching its store and node to holding its model."""

import logging
from collections.abc import Callable
from pathlib import Path

from fedchain.context import Context, refuse_well_known
from fedchain.errors import FedchainError, InputError
from fedchain.federation.attendance import longest_wait
from fedchain.federation.coordinator import Coordinator
from fedchain.federation.outcome import Trained, conclude, require_room
from fedchain.federation.planning import OnPlan, Plan
from fedchain.federation.replica import Replica
from fedchain.federation.terminal import Terminal, Train
from fedchain.federation.terminal_loop import TerminalLoop
from fedchain.files import StrPath
from fedchain.ledger.registry import Registry
from fedchain.ledger.standing import Stage
from fedchain.progress import notices
from fedchain.protocol.checks import Broken, CannotTell, Check
from fedchain.protocol.messages import Dispute, Reason
from fedchain.protocol.run import Run, RunRef
from fedchain.protocol.signing import Signer
from fedchain.provenance.disputing import file_dispute
from fedchain.provenance.settlement import convict
from fedchain.storage.run_store import RunStore

log = logging.getLogger("fedchain")


def coordinate(ref: RunRef, url: StrPath | None, out: Path, context: Context) -> Trained:
    store, registry, files = _reach(ref, url, context)
    sender = context.coordinator_of(store.run, registry.chain)
    require_room(out, ref)
    context.home.join(store.run, store.store.url)
    with context.home.journal(store.run, "coordinator", longest_wait(store.run)) as journal:
        coordinator = Coordinator(store, journal, registry, sender, context.progress)
        state = coordinator.train()
        coordinator.finalise()
        return conclude(out, store, state, files, context)


def take_part(
    ref: RunRef,
    url: StrPath | None,
    out: Path,
    context: Context,
    prepare: Callable[[Run, dict[str, bytes]], Train],
    on_plan: OnPlan | None = None,
    follow_tally: bool = False,
) -> Trained:
    """Be a terminal. `prepare` gets the run and its pinned files, and builds the local training."""
    store, registry, files = _reach(ref, url, context)
    run, home = store.run, context.home
    roster = [party.address for party in run.manifest.terminals]
    signer = context.own_signer(run, roster, "a terminal on the run's roster")
    refuse_well_known(registry.chain, signer.address)
    if follow_tally and signer.address in run.terms.witnesses:
        raise InputError("This terminal is a witness, so it must replay every vote. Leave out `follow_tally=True`.")
    if registry.standing(ref.id).stage is Stage.UNKNOWN:
        raise CannotTell(Check.ANCHORS, "the registry does not know this run", remedy="Try again once it is open.")
    if convicted := home.conviction(run.id).read():
        raise _disputed(convicted.finding(), convicted.evidence, store, registry, context, signer)
    if on_plan:
        on_plan(Plan.of(run))
    index = roster.index(signer.address)
    partners = ", ".join(run.name(t) for t in run.groups[run.group_of[index]] if t != index) or "nobody"
    notices.info("This terminal is %s, in group %d with %s.", run.name(index), run.group_of[index] + 1, partners)
    train = prepare(run, files)
    require_room(out, ref)
    home.join(run, store.store.url)

    with home.journal(run, "terminal", longest_wait(run)) as journal:
        replica, terminal = Replica(store, journal, follow_tally), Terminal(store, journal, index, signer, train)
        loop = TerminalLoop(replica, terminal, registry, context.progress)
        try:
            loop.train()
            loop.finish(home, signer)
        except Broken as fault:
            if fault.check is Check.REVOCATION:
                raise
            raise _disputed(fault, replica.evidence(), store, registry, context, signer) from None
        trained = conclude(out, store, replica.state, files, context)
        terminal.forget()
        replica.retire()
    return trained


def _reach(ref: RunRef, url: StrPath | None, context: Context) -> tuple[RunStore, Registry, dict[str, bytes]]:
    """The clients outlast outages, except at the start of a first visit, when a mistake is more likely."""
    known = context.home.trusted(ref.id)
    outage = longest_wait(known) if known else 0
    store = RunStore.open(context.store_of(ref, url).outlasting(outage), ref.id)
    if store.run.ref != ref:
        raise Broken(Check.TRUST, "the store's run is on another registry", expected=ref, found=store.run.ref)
    registry, files = context.registry_of(ref, joining=True, outage=outage), store.files()
    store.store.outage = registry.outage = longest_wait(store.run)
    return store, registry, files


def _disputed(
    fault: Broken, evidence: str, store: RunStore, registry: Registry, context: Context, signer: Signer
) -> Broken:
    """Remember the fault and dispute it. Whatever goes wrong here, the fault is what the user must see, and soon."""
    run, store.store.outage, registry.outage = store.run, 0, 0
    try:
        convict(context.home, run, fault, evidence)
        signed = context.home.sign_once(run, signer, Dispute(run.id, fault.round or 0, Reason.BAD_RECORD, evidence))
        filed = file_dispute(run, store, registry, context, signer.address, signed)
        fault.remedy = f"This terminal has stopped and will not witness. {filed.text()}"
    except FedchainError as error:
        log.error("Could not file a dispute: %s", error)
    return fault
