"""Getting a signed dispute into the store and onto the chain."""

import logging
from dataclasses import dataclass
from pathlib import Path

from fedchain.context import Context
from fedchain.errors import InputError, Unavailable
from fedchain.ledger.registry import Registry
from fedchain.ledger.sender import CannotPay, NotApplied, Sender
from fedchain.ledger.standing import Filed, Stage, Standing
from fedchain.protocol.checks import CannotTell, Check
from fedchain.protocol.messages import Dispute, Reason, Signed, slot
from fedchain.protocol.run import Run
from fedchain.storage.run_store import RunStore

log = logging.getLogger("fedchain")


@dataclass(frozen=True)
class FiledDispute:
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


def file_dispute(
    run: Run, shared: RunStore | None, registry: Registry, context: Context, address: str, signed: Signed[Dispute]
) -> FiledDispute:
    """Get a dispute that the home has saved into the store and onto the chain, as far as each allows."""
    submitted = False
    try:
        if shared:
            shared.put_statement(address, signed)
    except (Unavailable, InputError) as error:
        log.warning("The dispute is not in the store: %s", error)
    try:
        submit(run, registry, context, address, signed)
        submitted = True
    except (Unavailable, CannotPay) as error:
        log.warning("%s", error)
    file = context.home.statement_file(run, slot(run, signed.message), address)
    return FiledDispute(str(run.ref), run.names[address], submitted, file)


def on_chain(run: Run, registry: Registry) -> dict[tuple[str, str], Filed]:
    """The run's disputes in their order there, by their party's address and their `slot`."""
    filed = registry.disputes(run.id, registry.standing(run.id).disputes)
    return {(each.party, slot(run, each.dispute)): each for each in filed}


def submit(run: Run, registry: Registry, context: Context, address: str, signed: Signed[Dispute]) -> None:
    def heard() -> bool:
        return (address, slot(run, signed.message)) in on_chain(run, registry)

    if not heard():
        require_in_time(run, registry, signed.message.reason)
        try:
            registry.dispute(context.sender(registry.chain), run, address, signed)
        except NotApplied:
            if not heard():
                raise


def require_in_time(run: Run, registry: Registry, reason: Reason) -> None:
    standing = registry.standing(run.id)
    if not in_time(standing, reason):
        raise InputError(
            f"The run is {standing.stage.name.lower()}, so it cannot be disputed as {reason.label}. "
            "A final run can be disputed as bad-record or inspection, or revoked by its witnesses."
        )


def unsubmitted_disputes(store: RunStore, registry: Registry) -> list[tuple[str, Signed[Dispute]]]:
    """Disputes in the store that the registry lacks and would still take."""
    if not (found := store.disputes()):
        return []
    standing, heard = registry.standing(store.run.id), on_chain(store.run, registry)
    return [
        (address, signed)
        for address, signed in found
        if (address, slot(store.run, signed.message)) not in heard and in_time(standing, signed.message.reason)
    ]


def require_disputes_heard(store: RunStore, registry: Registry) -> None:
    """A witness holds back while a dispute is off the chain, or a member without funds could be ignored."""
    for address, signed in unsubmitted_disputes(store, registry):
        raise CannotTell(
            Check.DISPUTES,
            "a signed dispute is in the store but not on the chain",
            round=signed.message.round,
            party=store.run.names[address],
            remedy="Anyone with funds can submit it: `fedchain dispute RUN --submit FILE`.",
        )


def submit_disputes(store: RunStore, registry: Registry, sender: Sender) -> None:
    for address, signed in unsubmitted_disputes(store, registry):
        log.warning("Submitting the dispute of %s (%s).", store.run.names[address], signed.message.reason.label)
        registry.dispute(sender, store.run, address, signed)


def in_time(standing: Standing, reason: Reason) -> bool:
    """The registry's rule on when a dispute may come."""
    return standing.stage is Stage.OPEN or (standing.witnessed and reason.decidable)
