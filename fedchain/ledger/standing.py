"""What the registry says of a run, as plain values."""

from dataclasses import dataclass
from enum import IntEnum

from fedchain.errors import InputError
from fedchain.protocol.encoding import ZERO_HASH
from fedchain.protocol.messages import Dispute
from fedchain.protocol.replay import Anchor
from fedchain.protocol.run import Run, RunRef


class Stage(IntEnum):
    UNKNOWN = 0
    OPEN = 1
    FINAL = 2
    REVOKED = 3
    CLOSED = 4
    """Stopped early and inspected. It has no final model, but may be a parent."""


class Outcome(IntEnum):
    PENDING = 0
    WITHDRAWN = 1
    ANSWERED = 2


@dataclass(frozen=True, kw_only=True)
class Standing:
    """A `Run` of Registry.sol. The defaults are for what format 1 lacks."""

    coordinator: str
    stage: Stage
    threshold: int
    rounds: int
    disputes: int
    pending: int
    opened_at: int
    """This and the next three are the times of blocks, but in format 1 their numbers. 0 is never."""
    anchored_at: int
    finalised_at: int
    revoked_at: int = 0
    signers: int
    head: str
    model: str
    parent: RunRef | None
    """Format 1 holds the id alone, which is given here as if it were of the same registry."""
    parties: str
    witnesses: str
    inspection: str = ZERO_HASH

    @property
    def witnessed(self) -> bool:
        return self.stage in (Stage.FINAL, Stage.CLOSED)

    def signed_by(self, run: Run) -> list[str]:
        """The addresses of the witnesses whose signatures ended the run."""
        return [address for i, address in enumerate(run.terms.witnesses) if self.signers >> i & 1]


@dataclass(frozen=True)
class Filed:
    """A dispute, its party's address, and what has become of it."""

    party: str
    dispute: Dispute
    outcome: Outcome = Outcome.PENDING


@dataclass(frozen=True)
class Anchored(Anchor):
    """An anchor, and where on the chain it is."""

    block: int
    transaction: str


class Closed(InputError):
    def __str__(self) -> str:
        return "The run's witnesses have closed it, so it takes no more rounds. Continue from it with `parent=`."
