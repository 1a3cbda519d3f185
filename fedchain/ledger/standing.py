"""What the registry says of a run, as plain values."""

from dataclasses import dataclass
from enum import IntEnum

from fedchain.protocol.replay import Anchor


class Stage(IntEnum):
    UNKNOWN = 0
    OPEN = 1
    FINAL = 2
    REVOKED = 3


@dataclass(frozen=True)
class Standing:
    """Field for field as `Run` in Registry.sol."""

    coordinator: str
    stage: Stage
    threshold: int
    rounds: int
    disputes: int
    opened_at: int
    anchored_at: int
    finalised_at: int
    signers: int
    head: str
    model: str
    parent: str
    parties: str
    witnesses: str


@dataclass(frozen=True)
class Anchored(Anchor):
    """An anchor, and where on the chain it is."""

    block: int
    transaction: str
