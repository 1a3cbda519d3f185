"""What a run will cost in gas, traffic and storage, before it is opened."""

from dataclasses import dataclass

from fedchain.ledger.anchoring import batch_size
from fedchain.ledger.registry import logged_manifest
from fedchain.protocol.run import Run
from fedchain.protocol.tally import payload_size
from fedchain.protocol.weights import file_size

# Each is a little above what the contract's tests measure.
_OPEN_GAS, _GAS_PER_LOGGED_BYTE = 220_000, 50
_BATCH_GAS, _ROUND_GAS = 50_000, 4_500
_FINALISE_GAS, _WITNESS_GAS = 80_000, 10_000
_MESSAGE_BYTES_PER_VOTE = 1_100
"""A key, a vote's signed line, and the vote's entry in the record."""


@dataclass(frozen=True)
class Costs:
    """Without void rounds. Open votes are taken at their limit of 2 bits a parameter; most are far smaller."""

    gas: int
    upload_bytes: int
    """Of one terminal."""
    download_bytes: int
    """Of each party, for every party replays every vote."""
    storage_bytes: int


def estimate(run: Run) -> Costs:
    m = run.manifest
    votes = m.updates * len(m.terminals) * m.groups_per_round // len(m.groups)
    traffic = votes * (payload_size(run, 0) + _MESSAGE_BYTES_PER_VOTE)
    storage = traffic + len(run.data) + file_size(m.tensors) + sum(file.size for file in m.files.values())
    batches = -(-m.updates // batch_size(m))
    gas = (
        _OPEN_GAS
        + _GAS_PER_LOGGED_BYTE * len(logged_manifest(run))
        + _BATCH_GAS * batches
        + _ROUND_GAS * m.updates
        + _FINALISE_GAS
        + _WITNESS_GAS * len(m.witnesses)
    )
    return Costs(gas, traffic // len(m.terminals), storage, storage)
