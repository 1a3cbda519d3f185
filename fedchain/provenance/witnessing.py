"""A witness's signature on the end of a run."""

from collections.abc import Iterable

from fedchain.errors import InputError
from fedchain.ledger.standing import Standing
from fedchain.protocol.checks import Broken, CannotTell, Check
from fedchain.protocol.messages import Dispute, Reason, Witness
from fedchain.protocol.replay import State, finished
from fedchain.protocol.run import COORDINATOR
from fedchain.protocol.signing import Signer
from fedchain.provenance.settlement import require_unconvicted
from fedchain.storage.home import Home
from fedchain.storage.run_store import RunStore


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
