"""What this user has concluded for themselves: that a run is broken, or that a dispute of it is settled."""

from collections.abc import Collection, Iterable, Mapping

from fedchain.errors import InputError
from fedchain.protocol.checks import Broken, CannotTell, Check
from fedchain.protocol.messages import Dispute, Reason
from fedchain.protocol.run import Run
from fedchain.provenance.verdicts import Snapshot
from fedchain.storage.home import Conviction, Home

_NO_PROOF = (Check.TRUST, Check.REGISTRY, Check.REVOCATION)
"""These say nothing of the run's rounds, and every command asks them afresh."""


def convict(home: Home, run: Run, finding: Broken, evidence: str = "0x") -> None:
    """Remember the first proof that a run is broken. No later answer from a chain makes up for it."""
    if finding.check not in _NO_PROOF and home.conviction(run.id).read() is None:
        saved = Conviction(finding.check, finding.problem, finding.round, finding.party, evidence)
        home.conviction(run.id).write(saved)


def require_unconvicted(home: Home, run: Run) -> None:
    if found := home.conviction(run.id).read():
        raise found.finding()


def known_disputes(home: Home, run: Run, on_chain: Mapping[str, Dispute]) -> dict[str, Dispute]:
    """The disputes on the chain, and this home's own even if nobody has submitted them."""
    return {address: signed.message for address, signed in home.statements(run, Dispute).items()} | dict(on_chain)


def check_disputes(
    home: Home, run: Run, snapshot: Snapshot, accept: Iterable[str], refuted: Collection[str] = (), gone: bool = False
) -> None:
    """Raise unless every dispute is settled. The home remembers each decision, for one head and model hash.

    `accept` has names. An audit adds the addresses whose disputes it has `refuted`, and whether a vote is `gone`.
    """
    disputes = known_disputes(home, run, snapshot.disputes)
    decidable = {address for address, dispute in disputes.items() if dispute.reason is Reason.BAD_RECORD}
    settled = decidable.intersection(refuted)
    for name in accept:
        address = next((address for address in disputes if run.names.get(address) == name), None)
        if address is None:
            raise InputError(f"Nobody called {name!r} disputes this run. `fedchain runs RUN` lists who does.")
        if address in decidable - settled and not gone:
            raise InputError(
                f"Replay can decide {name}'s dispute, so it cannot be accepted. Run `fedchain audit`, which takes "
                "`accept_disputes=` if a vote is gone for good."
            )
        settled.add(address)

    subjects = {address: (snapshot.standing.head, snapshot.standing.model, d) for address, d in disputes.items()}
    for address in settled:
        home.settled_dispute(run.id, address).write(subjects[address])
    for address, dispute in disputes.items():
        if home.settled_dispute(run.id, address).read() != subjects[address]:
            remedy = (
                "Replay can decide that: run `fedchain audit` on the run's store."
                if address in decidable
                else "Replay cannot decide that. To go on all the same, use `fedchain verify --accept-dispute NAME`."
            )
            problem, name = f"the run is disputed ({dispute.reason.label})", run.names.get(address, address)
            raise CannotTell(Check.DISPUTES, problem, round=dispute.round, party=name, remedy=remedy)
