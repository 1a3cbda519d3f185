"""What a member or witness can say about a run: witness it, dispute it, or revoke it."""

import logging
from collections.abc import Iterable, Mapping

from fedchain.errors import InputError
from fedchain.ledger.registry import Registry
from fedchain.ledger.sender import Sender
from fedchain.ledger.standing import Stage, Standing
from fedchain.protocol.checks import Broken, CannotTell, Check
from fedchain.protocol.messages import Dispute, Reason, Signed, Witness
from fedchain.protocol.replay import State, finished
from fedchain.protocol.run import COORDINATOR
from fedchain.protocol.signing import Signer
from fedchain.provenance.convictions import require_unconvicted
from fedchain.storage.home import Home
from fedchain.storage.run_store import RunStore

log = logging.getLogger("fedchain")


def witness(home: Home, store: RunStore, signers: Iterable[Signer], state: State) -> None:
    """Publish that these witnesses replayed the whole run to `state`. None of them ever signs a second head."""
    run = store.run
    require_unconvicted(home, run)
    if not finished(run, state):
        raise CannotTell(Check.LENGTH, "the store lacks the run's last rounds, so there is nothing to witness")
    disputes = home.statements(run, Dispute)
    for signer in signers:
        name = run.names[signer.address]
        if signer.address in disputes and disputes[signer.address].message.reason is Reason.BAD_RECORD:
            raise InputError(f"{name} has disputed a record of this run, and so will not witness it.")
        signed = home.sign_once(run, signer, Witness(run.id, state.round, state.head, state.model))
        if signed.message.head != state.head:
            problem = f"{name} has already witnessed another history of this run"
            raise Broken(Check.FORK, problem, party=COORDINATOR, expected=signed.message.head, found=state.head)
        store.put_statement(signer.address, signed)


def witness_signatures(store: RunStore, standing: Standing) -> dict[str, str]:
    """The signatures in the store that are over what the chain holds."""
    wanted = Witness(store.run.id, standing.rounds, standing.head, standing.model)
    found = store.statements(Witness, store.run.terms.witnesses)
    return {address: signed.signature for address, signed in found.items() if signed.message == wanted}


def unsubmitted_disputes(store: RunStore, registry: Registry) -> dict[str, Signed[Dispute]]:
    """Disputes in the store that the registry lacks and would still take."""
    signed = store.statements(Dispute, store.run.names)
    if not signed:
        return {}
    standing = registry.standing(store.run.id)
    on_chain = registry.disputes(store.run.id, standing.disputes)
    return {
        address: dispute
        for address, dispute in signed.items()
        if address not in on_chain and in_time(standing, dispute.message.reason)
    }


def require_disputes_heard(store: RunStore, registry: Registry) -> None:
    """A witness holds back while a dispute is off the chain, or a member without funds could be ignored."""
    for address, signed in unsubmitted_disputes(store, registry).items():
        raise CannotTell(
            Check.DISPUTES,
            "a signed dispute is in the store but not on the chain",
            round=signed.message.round,
            party=store.run.names[address],
            remedy="Anyone with funds can submit it: `fedchain dispute RUN --submit FILE`.",
        )


def submit_disputes(store: RunStore, registry: Registry, sender: Sender) -> Mapping[str, Signed[Dispute]]:
    disputes = unsubmitted_disputes(store, registry)
    for address, signed in disputes.items():
        log.warning("Submitting the dispute of %s (%s).", store.run.names[address], signed.message.reason.label)
        registry.dispute(sender, store.run, address, signed)
    return disputes


def in_time(standing: Standing, reason: Reason) -> bool:
    """The registry's rule on when a dispute may come."""
    return standing.stage is Stage.OPEN or (standing.stage is Stage.FINAL and reason is Reason.BAD_RECORD)
