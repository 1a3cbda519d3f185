"""A slow, obvious verifier, written from docs/protocol.md alone and sharing no code with the package."""

from dataclasses import dataclass

from .inspection import Inspection
from .replay import Replay, step_weights
from .votes import mask, products

__all__ = ["Result", "mask", "products", "replay_store", "step_weights"]


@dataclass(frozen=True)
class Result:
    """The run after its last round. A halt is not a round."""

    run_id: str
    rounds: int
    updates: int
    head: str
    model: str
    weights: list
    cohorts: list
    receipts: list  # the rounds whose published tally the published receipts confirm
    inspection: tuple | None  # ("passed",), ("convicted", name, round), ("failed", names) or ("unheard",)
    inspection_hash: str | None


def replay_store(folder):
    """Replay the one run in a store. With no chain to say what is anchored, check 5 wants every round to the end."""
    (run_folder,) = folder.glob("0x*")
    run = Replay(run_folder)
    while run.updates < run.manifest["updates"] and not run.halt:
        record, digest = run.next_record()
        assert record, "record"
        run.advance(record, digest)
    verdict = inspection_hash = None
    if run.format == 2:
        inspection = Inspection(run)
        verdict, inspection_hash = inspection.verdict(), inspection.registry_hash()
    # Missing `Key` lines are only "cannot tell", so whatever is broken comes first.
    assert run.keys_found or (verdict and verdict[0] == "convicted"), "group-keys"
    state = run.run_id, run.round - 1, run.updates, run.head, run.model, run.weights, run.cohorts
    return Result(*state, run.receipts, verdict, inspection_hash)
