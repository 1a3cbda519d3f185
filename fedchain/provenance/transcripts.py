"""Reading an inspection's logs from a store, and holding them against what the witnesses saw."""

from collections.abc import Iterator, Mapping, Sequence

from fedchain.ledger.standing import Filed, Standing
from fedchain.protocol import limits
from fedchain.protocol.checks import CannotTell, Check
from fedchain.protocol.encoding import ZERO_HASH, keccak, to_hex, words
from fedchain.protocol.evidence import named_transcript
from fedchain.protocol.inspection import Outcome
from fedchain.protocol.logs import Logs
from fedchain.protocol.messages import Signed, Witness
from fedchain.protocol.run import Run
from fedchain.storage.run_store import RunStore


def new_entries(store: RunStore, logs: Logs) -> Iterator[tuple[int, bytes]]:
    """Each terminal's entries beyond those in `logs`, to which the caller adds every one that it is given."""
    growing, most = list(range(len(logs.of))), limits.entries(len(logs.of))
    while wanted := {t: len(logs.of[t].entries) for t in growing if len(logs.of[t].entries) < most}:
        store.fetch_ahead(store.entry_at(terminal, index) for terminal, index in wanted.items())
        growing = []
        for terminal, index in wanted.items():
            if (entry := store.entry(terminal, index)) is not None:
                growing.append(terminal)
                yield terminal, entry


def covered(store: RunStore, logs: Logs, address: str, hash: str) -> bytes:
    """A party's transcript. Raises `CannotTell` unless the logs have all that it has read."""
    name = store.run.names[address]
    if (transcript := store.transcript(address, hash)) is None:
        raise CannotTell(Check.INSPECTION, "the store lacks a transcript of the inspection", party=name)
    if lacking := logs.uncovered(transcript):
        problem = f"the store lacks what {name} says it has read from {', '.join(map(store.run.name, lacking))}"
        raise CannotTell(Check.INSPECTION, problem)
    return transcript


def witnessed(store: RunStore, logs: Logs, standing: Standing) -> dict[str, bytes]:
    """The transcripts to which the chain commits, by witness. Raises `CannotTell` unless the logs cover them."""
    signers, found = standing.signed_by(store.run), ZERO_HASH
    signed = store.statements(Witness, signers)
    for address in signers:
        if address not in signed:
            raise CannotTell(Check.INSPECTION, "the store lacks a witness's statement", party=store.run.names[address])
        found = to_hex(keccak(words(found, signed[address].message.transcript)))
    if found != standing.inspection:
        problem = "the witnesses' statements in the store are not those that ended the run"
        raise CannotTell(Check.INSPECTION, problem, expected=standing.inspection, found=found)
    store.fetch_ahead(store.transcript_at(address, signed[address].message.transcript) for address in signers)
    return {address: covered(store, logs, address, signed[address].message.transcript) for address in signers}


def borne_out(store: RunStore, signed: Mapping[str, Signed[Witness]]) -> tuple[dict[str, Signed[Witness]], list[str]]:
    """The statements whose transcripts an audit would find covered, and what is wrong with the others."""
    logs, kept, problems = Logs(store.run), {}, []
    for terminal, entry in new_entries(store, logs):
        logs.of[terminal].append(entry)
    store.fetch_ahead(store.transcript_at(address, each.message.transcript) for address, each in signed.items())
    for address, statement in signed.items():
        try:
            covered(store, logs, address, statement.message.transcript)
            kept[address] = statement
        except CannotTell as finding:
            problems.append(f"The signature of {store.run.names[address]} is of no use, as {finding.problem}.")
    return kept, problems


def disputed(store: RunStore, logs: Logs, disputes: Sequence[Filed]) -> dict[Filed, bytes]:
    """Those disputes whose transcript the logs cover."""
    found = {}
    for filed in disputes:
        try:
            if filed.party in store.run.names and (hash := named_transcript(store.run, filed.dispute.evidence)):
                found[filed] = covered(store, logs, filed.party, hash)
        except CannotTell:
            continue
    return found


def require_passed(run: Run, outcome: Outcome) -> None:
    if outcome.failure:
        raise outcome.failure
    if not outcome.passed:
        problem = (
            f"the challenges of {len(outcome.heard)} of the {outcome.voters} voters are heard, and half are needed"
        )
        silent = ", ".join(map(run.name, outcome.silent))
        remedy = (
            "Each member must finish `fedchain terminal`, or close a stopped run with `fedchain witness RUN --close`."
        )
        raise CannotTell(Check.INSPECTION, problem + f". These are silent: {silent}" * bool(silent), remedy=remedy)
