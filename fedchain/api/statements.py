"""Witnessing, disputing and revoking. `run` is a run or a model folder, and `store` defaults to the last one used."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from fedchain.api.checking import resolve
from fedchain.context import Context, Options
from fedchain.errors import InputError
from fedchain.files import StrPath
from fedchain.ledger.registry import Registry
from fedchain.ledger.sender import CannotPay, NotApplied
from fedchain.ledger.standing import Stage
from fedchain.protocol import limits
from fedchain.protocol.checks import Check
from fedchain.protocol.encoding import Malformed
from fedchain.protocol.evidence import evidence_of
from fedchain.protocol.messages import Dispute, Reason, Revocation, parse
from fedchain.protocol.run import Run
from fedchain.provenance import disputing, witnessing
from fedchain.provenance.audit import audit
from fedchain.provenance.disputing import FiledDispute
from fedchain.provenance.history import fetch_run
from fedchain.storage.run_store import RunStore


@dataclass(frozen=True)
class Signatures:
    """How far witnessing or revoking has got."""

    run: str
    signed: int
    needed: int
    stage: str


def witness(run: StrPath, *, store: StrPath | None = None, **options: Unpack[Options]) -> Signatures:
    """Audit a trained run and sign its head. With `key` to pay, also finalise it once enough have signed."""
    context = Context(**options)
    found, registry = _find(run, store, context)
    signers = context.own_signers(found, found.terms.witnesses, "a witness")
    audited = audit(context.store_of(found.ref, store), context, found.ref)
    replayed = audited.require_all_but(Check.FINAL, Check.DISPUTES, Check.GROUP_KEYS)
    assert replayed.state is not None
    shared = replayed.store
    if context.key:
        with suppress(CannotPay):
            disputing.submit_disputes(shared, registry, context.sender(registry.chain))
    disputing.require_disputes_heard(shared, registry)
    context.home.join(found, shared.store.url)
    witnessing.witness(context.home, shared, signers, replayed.state)

    standing = registry.standing(found.id)
    signatures = witnessing.witness_signatures(shared, standing)
    if context.key and standing.stage is Stage.OPEN and len(signatures) >= found.manifest.threshold:
        with suppress(CannotPay, NotApplied):
            registry.finalise(context.sender(registry.chain), found, signatures)
    return _signatures(found, registry, len(signatures), found.manifest.threshold)


def dispute(
    run: StrPath,
    *,
    round: int,
    reason: str,
    party: str | None = None,
    store: StrPath | None = None,
    **options: Unpack[Options],
) -> FiledDispute:
    """Use this party's one dispute of a run.

    Args:
        round: The round that the dispute is about.
        reason: "bad-record", "left-out" or "other".
        party: Who disputes, in a home that holds the keys of a simulated run.
    """
    why = next((member for member in Reason if member.label == reason), None)
    if why is None or not 0 <= round <= limits.ROUNDS:
        raise InputError("A dispute needs `round=`, a round's number, and `reason=`: bad-record, left-out or other.")
    context = Context(**options)
    found, registry = _find(run, store, context)
    eligible = [address for address, name in found.names.items() if party in (None, name)]
    signer = context.own_signer(found, eligible, repr(party) if party else "a member or witness")
    disputing.require_in_time(found, registry, why)
    shared = _store_if_known(found, context, store)
    record = shared.record(round) if shared else None
    if record is None and not 0 < round <= registry.standing(found.id).rounds:
        raise InputError(f"Neither the chain nor a known store has round {round}. Check `round=`, or give `store=`.")
    message = Dispute(found.id, round, why, evidence_of([record] if record and why is Reason.BAD_RECORD else []))
    signed = context.home.sign_once(found, signer, message)
    if (signed.message.round, signed.message.reason) != (round, why):
        raise InputError(
            f"{found.names[signer.address]} has used its one dispute of this run, on round {signed.message.round} "
            f"({signed.message.reason.label}). Another member can still dispute."
        )
    return disputing.file_dispute(found, shared, registry, context, signer.address, signed)


def submit_dispute(
    run: StrPath, file: StrPath, *, store: StrPath | None = None, **options: Unpack[Options]
) -> FiledDispute:
    """Put another party's signed dispute, which is in `file`, on the chain."""
    context = Context(**options)
    found, registry = _find(run, store, context)
    try:
        with Path(file).open(encoding="utf-8-sig") as opened:
            signed = parse(Dispute, opened.read(limits.MESSAGE_BYTES).strip().encode() + b"\n")
    except (OSError, Malformed, UnicodeDecodeError) as error:
        raise InputError(f"{file} is not a signed dispute ({error}). Ask its party for the file again.") from error
    address = signed.signer(found.ref)
    if signed.message.run != found.id or address not in found.names:
        raise InputError(f"No member or witness signed {file} for this run. Check the run and the file.")
    disputing.submit(found, registry, context, address, signed)
    return FiledDispute(str(found.ref), found.names[address], True, Path(file))


def revoke(run: StrPath, *, store: StrPath | None = None, **options: Unpack[Options]) -> Signatures:
    """Revoke an unfinished run as its coordinator, or add a witness's signature to a revocation.

    The signature that makes a majority also revokes the run. Nothing undoes that.
    """
    context = Context(**options)
    found, registry = _find(run, store, context)
    stage, majority = registry.standing(found.id).stage, len(found.terms.witnesses) // 2 + 1
    if stage is Stage.REVOKED:
        return _signatures(found, registry, 0, 0)
    if stage is Stage.OPEN and context.signer.address == found.manifest.coordinator:
        registry.revoke(context.sender(registry.chain), found.id)
        return _signatures(found, registry, 0, 0)

    signers = context.own_signers(
        found, found.terms.witnesses, "a witness, or the coordinator of a run that is not yet final,"
    )
    signed = {signer.address: context.home.sign_once(found, signer, Revocation(found.id)) for signer in signers}
    if len(signed) < majority:
        shared = RunStore(context.store_of(found.ref, store), found)
        for address, revocation in signed.items():
            shared.put_statement(address, revocation)
        signed = shared.statements(Revocation, found.terms.witnesses)
    if len(signed) >= majority:
        signatures = {address: revocation.signature for address, revocation in signed.items()}
        registry.revoke_by_witnesses(context.sender(registry.chain), found, signatures)
    return _signatures(found, registry, len(signed), majority)


def _find(run: StrPath, store: StrPath | None, context: Context) -> tuple[Run, Registry]:
    ref = resolve(run)
    registry = context.registry_of(ref)
    return fetch_run(ref, registry, context, context.store_of(ref, store) if store else None), registry


def _store_if_known(run: Run, context: Context, store: StrPath | None) -> RunStore | None:
    """A dispute must not depend on the store, which the coordinator may control."""
    try:
        return RunStore(context.store_of(run.ref, store), run)
    except InputError:
        if store:
            raise
        return None


def _signatures(run: Run, registry: Registry, signed: int, needed: int) -> Signatures:
    return Signatures(str(run.ref), signed, needed, registry.standing(run.id).stage.name.lower())
