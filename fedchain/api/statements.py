"""Witnessing, disputing and revoking a run."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fedchain.api.checking import reporting, resolve, store_of
from fedchain.errors import InputError, Unavailable
from fedchain.files import StrPath
from fedchain.ledger.registry import Registry
from fedchain.ledger.sender import CannotPay, NotApplied
from fedchain.ledger.standing import Stage
from fedchain.progress import Progress, silent
from fedchain.protocol import limits
from fedchain.protocol.checks import Check
from fedchain.protocol.encoding import Malformed
from fedchain.protocol.evidence import evidence_of
from fedchain.protocol.messages import Dispute, Reason, Revocation, Signed, parse
from fedchain.protocol.run import Run
from fedchain.provenance import statements
from fedchain.provenance.audit import Auditor
from fedchain.provenance.history import fetch_run
from fedchain.storage.home import Home
from fedchain.storage.nodes import Access
from fedchain.storage.own_keys import own_signer, own_signers
from fedchain.storage.run_store import RunStore

log = logging.getLogger("fedchain")


@dataclass(frozen=True)
class Signatures:
    """How far witnessing or revoking has got."""

    run: str
    signed: int
    needed: int
    stage: str


@dataclass(frozen=True)
class Lodged:
    run: str
    party: str
    on_chain: bool
    file: Path
    """The signed dispute, which anyone can submit."""

    def text(self) -> str:
        if self.on_chain:
            return f"The dispute of {self.party} is on the chain."
        return (
            f"The dispute of {self.party} is signed, but not on the chain. "
            f"Anyone with funds can put it there: fedchain dispute {self.run} --submit {self.file}"
        )


def witness(
    run: StrPath,
    *,
    store: StrPath | None = None,
    home: StrPath | None = None,
    rpc: str | None = None,
    key: StrPath | None = None,
    confirmations: int | None = None,
    progress: Progress = silent,
) -> Signatures:
    """Audit a trained run and sign its head. With `key` to pay, also finalise it once enough have signed."""
    access = Access(Home(home), rpc, confirmations, key)
    found, registry = _find(run, store, access)
    signers = own_signers(found, access, found.terms.witnesses, "a witness")
    auditor = Auditor(access, reporting(progress))
    auditor.audit(store_of(access.home, found.ref, store), found.ref)
    if finding := auditor.checklist.finding(Check.FINAL, Check.DISPUTES, Check.GROUP_KEYS):
        raise finding
    assert auditor.store is not None
    assert auditor.state is not None
    shared = auditor.store
    if key:
        with suppress(CannotPay):
            statements.submit_disputes(shared, registry, access.sender(registry.chain))
    statements.require_disputes_heard(shared, registry)
    access.home.trust(found)
    access.home.remember(f"runs/{found.id}/store", shared.store.url)
    statements.witness(access.home, shared, signers, auditor.state)

    standing = registry.standing(found.id)
    signatures = statements.witness_signatures(shared, standing)
    if key and standing.stage is Stage.OPEN and len(signatures) >= found.manifest.threshold:
        with suppress(CannotPay, NotApplied):
            registry.finalise(access.sender(registry.chain), found, signatures)
    return _signatures(found, registry, len(signatures), found.manifest.threshold)


def dispute(
    run: StrPath,
    *,
    round: int,
    reason: str,
    party: str | None = None,
    store: StrPath | None = None,
    home: StrPath | None = None,
    rpc: str | None = None,
    key: StrPath | None = None,
    confirmations: int | None = None,
) -> Lodged:
    """Use this party's one dispute of a run. `reason` is "bad-record", "left-out" or "other"."""
    why = next((member for member in Reason if member.label == reason), None)
    if why is None or not 0 <= round <= limits.ROUNDS:
        raise InputError("A dispute needs `round=`, a round's number, and `reason=`: bad-record, left-out or other.")
    access = Access(Home(home), rpc, confirmations, key)
    found, registry = _find(run, store, access)
    eligible = [address for address, name in found.names.items() if party in (None, name)]
    signer = own_signer(found, access, eligible, repr(party) if party else "a member or witness")
    _require_in_time(found, registry, why)
    shared = _store_if_known(found, access, store)
    record = shared.record(round) if shared else None
    if record is None and not 0 < round <= registry.standing(found.id).rounds:
        raise InputError(f"Neither the chain nor a known store has round {round}. Check `round=`, or give `store=`.")
    message = Dispute(found.id, round, why, evidence_of([record] if record and why is Reason.BAD_RECORD else []))
    signed = access.home.sign_once(found, signer, message)
    if (signed.message.round, signed.message.reason) != (round, why):
        raise InputError(
            f"{found.names[signer.address]} has used its one dispute of this run, on round {signed.message.round} "
            f"({signed.message.reason.label}). Another member can still dispute."
        )
    return lodge(found, shared, registry, access, signer.address, signed)


def submit_dispute(
    run: StrPath,
    file: StrPath,
    *,
    store: StrPath | None = None,
    home: StrPath | None = None,
    rpc: str | None = None,
    key: StrPath | None = None,
    confirmations: int | None = None,
) -> Lodged:
    """Put another party's signed dispute on the chain."""
    access = Access(Home(home), rpc, confirmations, key)
    found, registry = _find(run, store, access)
    try:
        with Path(file).open(encoding="utf-8-sig") as opened:
            signed = parse(Dispute, opened.read(limits.MESSAGE_BYTES).strip().encode() + b"\n")
    except (OSError, Malformed, UnicodeDecodeError) as error:
        raise InputError(f"{file} is not a signed dispute ({error}). Ask its party for the file again.") from error
    address = signed.signer(found.ref)
    if signed.message.run != found.id or address not in found.names:
        raise InputError(f"No member or witness signed {file} for this run. Check the run and the file.")
    _submit(found, registry, access, address, signed)
    return Lodged(str(found.ref), found.names[address], True, Path(file))


def revoke(
    run: StrPath,
    *,
    store: StrPath | None = None,
    home: StrPath | None = None,
    rpc: str | None = None,
    key: StrPath | None = None,
    confirmations: int | None = None,
) -> Signatures:
    """Revoke an unfinished run as its coordinator, or add a witness's signature to a revocation.

    The signature that makes a majority also revokes the run. Nothing undoes that.
    """
    access = Access(Home(home), rpc, confirmations, key)
    found, registry = _find(run, store, access)
    stage, majority = registry.standing(found.id).stage, len(found.terms.witnesses) // 2 + 1
    if stage is Stage.REVOKED:
        return _signatures(found, registry, 0, 0)
    if stage is Stage.OPEN and access.signer.address == found.manifest.coordinator:
        registry.revoke(access.sender(registry.chain), found.id)
        return _signatures(found, registry, 0, 0)

    signers = own_signers(
        found, access, found.terms.witnesses, "a witness, or the coordinator of a run that is not yet final,"
    )
    signed = {signer.address: access.home.sign_once(found, signer, Revocation(found.id)) for signer in signers}
    if len(signed) < majority:
        shared = RunStore(store_of(access.home, found.ref, store), found)
        for address, revocation in signed.items():
            shared.put_statement(address, revocation)
        signed = shared.statements(Revocation, found.terms.witnesses)
    if len(signed) >= majority:
        signatures = {address: revocation.signature for address, revocation in signed.items()}
        registry.revoke_by_witnesses(access.sender(registry.chain), found, signatures)
    return _signatures(found, registry, len(signed), majority)


def lodge(
    run: Run, shared: RunStore | None, registry: Registry, access: Access, address: str, signed: Signed[Dispute]
) -> Lodged:
    """Get a dispute that the home has saved into the store and onto the chain, as far as each allows."""
    on_chain = False
    try:
        if shared:
            shared.put_statement(address, signed)
    except (Unavailable, InputError) as error:
        log.warning("The dispute is not in the store: %s", error)
    try:
        _submit(run, registry, access, address, signed)
        on_chain = True
    except (Unavailable, CannotPay) as error:
        log.warning("%s", error)
    return Lodged(str(run.ref), run.names[address], on_chain, access.home.statement_file(run, Dispute, address))


def _find(run: StrPath, store: StrPath | None, access: Access) -> tuple[Run, Registry]:
    ref = resolve(run)
    registry = access.registry_of(ref)
    return fetch_run(ref, registry, access, store_of(access.home, ref, store) if store else None), registry


def _store_if_known(run: Run, access: Access, store: StrPath | None) -> RunStore | None:
    """A dispute must not depend on the store, which the coordinator may control."""
    try:
        return RunStore(store_of(access.home, run.ref, store), run)
    except InputError:
        if store:
            raise
        return None


def _submit(run: Run, registry: Registry, access: Access, address: str, signed: Signed[Dispute]) -> None:
    def heard() -> bool:
        return address in registry.disputes(run.id, registry.standing(run.id).disputes)

    if not heard():
        _require_in_time(run, registry, signed.message.reason)
        try:
            registry.dispute(access.sender(registry.chain), run, address, signed)
        except NotApplied:
            if not heard():
                raise


def _require_in_time(run: Run, registry: Registry, reason: Reason) -> None:
    standing = registry.standing(run.id)
    if not statements.in_time(standing, reason):
        raise InputError(
            f"The run is {standing.stage.name.lower()}, so it cannot be disputed as {reason.label}. "
            "A final run can be disputed as bad-record, or revoked by its witnesses."
        )


def _signatures(run: Run, registry: Registry, signed: int, needed: int) -> Signatures:
    return Signatures(str(run.ref), signed, needed, registry.standing(run.id).stage.name.lower())
