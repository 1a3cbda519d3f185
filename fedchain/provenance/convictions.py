"""What this user has seen for themselves to be broken. No later answer from a chain makes up for it."""

from dataclasses import dataclass

from fedchain.protocol.checks import Broken, Check
from fedchain.protocol.run import Run
from fedchain.storage.home import Home

_NO_PROOF = (Check.TRUST, Check.REGISTRY, Check.REVOCATION)
"""These say nothing of the run's rounds, and every command asks them afresh."""


@dataclass(frozen=True)
class Conviction:
    check: Check
    problem: str
    round: int | None
    party: str | None
    evidence: str

    def finding(self) -> Broken:
        problem = f"this home has found before that {self.problem}"
        return Broken(self.check, problem, round=self.round, party=self.party)


def convict(home: Home, run: Run, finding: Broken, evidence: str = "0x") -> None:
    """Remember the first proof that a run is broken."""
    if finding.check not in _NO_PROOF and conviction(home, run) is None:
        saved = Conviction(finding.check, finding.problem, finding.round, finding.party, evidence)
        home.remember(f"runs/{run.id}/broken", saved)


def conviction(home: Home, run: Run) -> Conviction | None:
    return home.recall(f"runs/{run.id}/broken", Conviction)


def require_unconvicted(home: Home, run: Run) -> None:
    if found := conviction(home, run):
        raise found.finding()
