"""Which of a run's disputes this user has settled by an audit, or accepted by name."""

from collections.abc import Iterable, Mapping

from fedchain.errors import InputError
from fedchain.ledger.standing import Standing
from fedchain.protocol.checks import CannotTell, Check
from fedchain.protocol.messages import Dispute, Reason
from fedchain.protocol.run import Run
from fedchain.storage.home import Home


class Settlement:
    """Decisions are remembered for one head and model hash, and for each dispute on its own."""

    def __init__(self, home: Home, accept: Iterable[str] = ()) -> None:
        self._home = home
        self._accept = set(accept)
        self.refuted: set[str] = set()
        """The parties whose bad-record dispute an audit has just shown to be false."""
        self.withheld = False
        """Whether an audit has just been stopped by a vote that is gone."""

    def known(self, run: Run, on_chain: Mapping[str, Dispute]) -> dict[str, Dispute]:
        """The disputes on the chain, and this home's own even if nobody has submitted them."""
        own = {address: signed.message for address, signed in self._home.statements(run, Dispute).items()}
        return own | dict(on_chain)

    def check(self, run: Run, standing: Standing, on_chain: Mapping[str, Dispute]) -> None:
        disputes = self.known(run, on_chain)
        accepted = {self._undecidable(run, disputes, name) for name in self._accept}
        unsettled = []
        for address, dispute in disputes.items():
            note = f"runs/{run.id}/settled/{address}"
            subject = (standing.head, standing.model, dispute)
            if address in accepted or (address in self.refuted and dispute.reason is Reason.BAD_RECORD):
                self._home.remember(note, subject)
            elif self._home.recall(note, tuple[str, str, Dispute]) != subject:
                unsettled.append((run.names.get(address, address), dispute))
        if unsettled:
            name, dispute = unsettled[0]
            remedy = (
                "Replay can decide that: run `fedchain audit` on the run's store."
                if dispute.reason is Reason.BAD_RECORD
                else "Replay cannot decide that. To go on all the same, use `fedchain verify --accept-dispute NAME`."
            )
            problem = f"the run is disputed ({dispute.reason.label})"
            raise CannotTell(Check.DISPUTES, problem, round=dispute.round, party=name, remedy=remedy)

    def _undecidable(self, run: Run, disputes: Mapping[str, Dispute], name: str) -> str:
        address = next((address for address in disputes if run.names.get(address) == name), None)
        if address is None:
            raise InputError(f"Nobody called {name!r} disputes this run. `fedchain runs RUN` lists who does.")
        if disputes[address].reason is Reason.BAD_RECORD and not self.withheld and address not in self.refuted:
            raise InputError(
                f"Replay can decide {name}'s dispute, so it cannot be accepted. Run `fedchain audit`, which takes "
                "`accept_disputes=` if a vote is gone for good."
            )
        return address
