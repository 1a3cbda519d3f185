"""The end of a run: gathering the witnesses' signatures, and waiting for the chain to settle."""

from collections.abc import Callable

from fedchain.errors import Unavailable
from fedchain.federation.attendance import longest_wait
from fedchain.ledger.anchoring import Anchoring
from fedchain.ledger.registry import Registry
from fedchain.ledger.sender import NotApplied, Sender
from fedchain.ledger.standing import Stage, Standing
from fedchain.progress import Progress, Status
from fedchain.protocol.run import COORDINATOR
from fedchain.provenance.disputing import submit_disputes
from fedchain.provenance.witnessing import witness_signatures
from fedchain.storage.run_store import RunStore
from fedchain.waiting import ticks

SETTLING_SECONDS = 1800
"""Ethereum's `finalized` block is about a quarter of an hour old."""


def finalise(store: RunStore, registry: Registry, sender: Sender, anchoring: Anchoring, progress: Progress) -> None:
    """The coordinator's part. It gives every witness one deadline, and then makes do with a majority."""
    run = store.run

    def step(waited: float) -> Standing:
        standing = anchoring.catch_up()
        if standing.stage is Stage.FINAL:
            return standing
        try:
            submit_disputes(store, registry, sender)
            signatures = witness_signatures(store, standing)
            needed = run.manifest.threshold if waited >= run.manifest.deadline else len(run.manifest.witnesses)
            if len(signatures) >= needed:
                registry.finalise(sender, run, signatures)
        except NotApplied:
            pass  # Anyone may do these, and someone else has. The next step reads what is left to do.
        return registry.standing(run.id)

    await_final(store, registry, step, progress)


def await_final(store: RunStore, registry: Registry, step: Callable[[float], Standing], progress: Progress) -> None:
    """Repeat `step` until the run is final in a settled block, however often a reorganisation undoes it."""
    run, last_final = store.run, 0.0
    for waited in ticks(longest_wait(run) + SETTLING_SECONDS):
        # Read before the standing, so that a reorganisation between the two cannot pass for settled.
        settled = registry.settled_block()
        standing = step(waited)
        if standing.stage is Stage.FINAL:
            if standing.finalised_at <= settled:
                return
            last_final = waited
            progress(Status("Finalising", waiting_for=(f"block {standing.finalised_at} to settle",)))
            continue
        signed = witness_signatures(store, standing)
        unsigned = tuple(party.name for party in run.manifest.witnesses if party.address not in signed)
        missing = unsigned if len(signed) < run.manifest.threshold else (COORDINATOR,)
        if waited - last_final > longest_wait(run):
            raise Unavailable(
                f"The run is trained but not final: it has {len(signed)} of the {run.manifest.threshold} witness "
                f"signatures needed. Missing: {', '.join(missing)}.",
                "A witness can sign at any time with `fedchain witness`. Then run this command again.",
            )
        progress(Status("Finalising", waiting_for=unsigned or missing))
    raise Unavailable(
        "The run is final, but its block has not settled.",
        "Run the same command again later. On a chain that mines only on demand, give `confirmations=0`.",
    )
