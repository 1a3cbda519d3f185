"""From vote files to their sum: the checks that the coordinator and every replay make alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from fedchain.protocol import limits, votes
from fedchain.protocol.checks import Broken, Check
from fedchain.protocol.encoding import ZERO_HASH, Malformed, from_hex, sha256
from fedchain.protocol.messages import Vote, parse
from fedchain.protocol.run import Run


class VoteFile:
    """A signed line and the payload after it, hashed once. Nothing in it is checked yet."""

    def __init__(self, data: bytes) -> None:
        end = data.find(b"\n", 0, limits.MESSAGE_BYTES) + 1
        self.line = data[:end]
        self.payload = memoryview(data)[end:]
        self.payload_hash = sha256(self.payload)
        self.hash = sha256(self.line + from_hex(self.payload_hash))
        """The vote hash, to which a record commits."""


@dataclass(frozen=True)
class Count:
    """Votes that count together: a whole masked group's, or one open vote."""

    voters: range
    hashes: tuple[str, ...]
    total: votes.Votes


def payload_size(run: Run, terminal: int) -> int:
    """The size of a masked payload, or the limit on an open one."""
    if run.masked:
        return votes.masked_size(run.parameters, len(run.partners(terminal)))
    return votes.open_size(run.parameters)


def check_vote(run: Run, round: int, parent: str, terminal: int, file: VoteFile) -> Vote:
    """Raise `Broken` unless the terminal signed this very payload for this round."""
    broken = partial(Broken, round=round, party=run.name(terminal))
    try:
        signed = parse(Vote, file.line)
    except Malformed as error:
        raise broken(Check.VOTE_SIGNATURE, f"the vote is not a signed message ({error})") from error
    vote = signed.message
    for field, expected in (("run", run.id), ("round", round), ("parent", parent)):
        if (found := getattr(vote, field)) != expected:
            raise broken(Check.VOTE_CONTEXT, f"the vote is for another {field}", expected=expected, found=found)
    if (signer := signed.signer(run.ref)) != run.address(terminal):
        raise broken(
            Check.VOTE_SIGNATURE,
            "the terminal did not sign this vote",
            expected=run.address(terminal),
            found=signer or "no valid signature",
        )
    if file.payload_hash != vote.payload:
        raise broken(
            Check.VOTE_PAYLOAD,
            "the payload is not the one that the terminal signed",
            expected=vote.payload,
            found=file.payload_hash,
        )
    return vote


def count(run: Run, round: int, voters: range, ballots: Sequence[tuple[Vote, VoteFile]]) -> Count:
    """Sum the votes of a set of partners, each of which has passed `check_vote`."""
    keys = ballots[0][0].keys if run.masked else ZERO_HASH
    for terminal, (vote, file) in zip(voters, ballots, strict=True):
        broken = partial(Broken, round=round, party=run.name(terminal))
        if vote.keys != keys:
            raise broken(Check.GROUP_KEYS, "the vote names other keys", expected=keys, found=vote.keys)
        if run.masked and len(file.payload) != (size := payload_size(run, terminal)):
            raise broken(Check.VOTE_PAYLOAD, "the payload has the wrong size", expected=size, found=len(file.payload))
    payloads = [file.payload for _, file in ballots]
    try:
        if run.masked:
            total = votes.sum_masked(payloads, run.parameters)
        else:
            total = votes.decode_open(payloads[0], run.parameters)
    except Malformed as error:
        check, what = (Check.GROUP_SUM, "group's sum") if run.masked else (Check.VOTE_PAYLOAD, "open vote")
        party = ", ".join(map(run.name, voters))
        raise Broken(check, f"the {what} is illegal: {error}", round=round, party=party) from error
    return Count(voters, tuple(file.hash for _, file in ballots), total)
