"""The numbered checks of the specification, and the two ways in which one can fail."""

from enum import StrEnum
from typing import ClassVar

from fedchain.errors import FedchainError, as_flags


class Check(StrEnum):
    """A check's number in docs/protocol.md is its position here."""

    MANIFEST = "manifest"
    TRUST = "trust"
    FILES = "files"
    GENESIS = "genesis"
    RECORD = "record"
    ORDER = "order"
    DRAW = "draw"
    WHOLE_GROUPS = "whole-groups"
    VOTE_FILE = "vote-file"
    VOTE_CONTEXT = "vote-context"
    VOTE_SIGNATURE = "vote-signature"
    VOTE_PAYLOAD = "vote-payload"
    GROUP_KEYS = "group-keys"
    GROUP_SUM = "group-sum"
    STEP = "step"
    MODEL_HASH = "model-hash"
    CHAIN = "chain"
    REGISTRY = "registry"
    ANCHORS = "anchors"
    LENGTH = "length"
    FORK = "fork"
    REVOCATION = "revocation"
    FINAL = "final"
    WEIGHTS = "weights"
    DISPUTES = "disputes"
    TALLY = "tally"
    INSPECTION = "inspection"
    LINEAGE = "lineage"

    @property
    def number(self) -> int:
        return list(Check).index(self) + 1


class Verdict(StrEnum):
    HOLDS = "holds"
    BROKEN = "broken"
    CANNOT_TELL = "cannot tell"


class Finding(FedchainError):
    """A check that did not hold: which one, where, and with what values."""

    verdict: ClassVar[Verdict]
    usual_remedy: ClassVar[str]

    def __init__(
        self,
        check: Check,
        problem: str,
        *,
        round: int | None = None,
        party: str | None = None,
        expected: object = None,
        found: object = None,
        remedy: str | None = None,
    ) -> None:
        super().__init__(check, problem)
        self.check = check
        self.problem = problem
        self.round = round
        self.party = party
        self.expected = None if expected is None else str(expected)
        self.found = None if found is None else str(found)
        self.remedy = remedy or self.usual_remedy

    def to_json(self) -> dict[str, object]:
        return vars(self) | {
            "number": self.check.number,
            "message": as_flags(str(self)),
            "remedy": as_flags(self.remedy),
        }

    def __str__(self) -> str:
        place = f"Check {self.check.number} ({self.check})"
        if self.round is not None:
            place += f", round {self.round}"
        if self.party is not None:
            place += f", {self.party}"
        values = "" if self.expected is None else f": expected {self.expected}, found {self.found}"
        return f"{place}: {self.problem}{values}. {self.remedy}"


class Broken(Finding):
    """The evidence shows that the run or model is not what it claims to be."""

    verdict = Verdict.BROKEN
    usual_remedy = "Do not use this run's model."
    exit_code = 1


class CannotTell(Finding):
    """Evidence is missing, so the claim is neither shown nor refuted."""

    verdict = Verdict.CANNOT_TELL
    usual_remedy = "Get a complete copy of the store from a member, and try again."
    exit_code = 3
