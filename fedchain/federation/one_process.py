"""The driver that plays every party in one process, on all cores."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from fedchain.federation.coordinator import Coordinator
from fedchain.federation.replica import Replica
from fedchain.federation.terminal import Terminal, Train
from fedchain.ledger.registry import Registry
from fedchain.ledger.sender import Sender
from fedchain.progress import Progress, Status
from fedchain.protocol.replay import State, drawn
from fedchain.provenance.statements import witness
from fedchain.storage.home import Home
from fedchain.storage.run_store import RunStore


@contextmanager
def all_cores(workers: int | None = None) -> Iterator[ThreadPoolExecutor]:
    """Threads that each run torch on one core: splitting one sum over cores would change its rounding."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    before = torch.get_num_threads()
    pool = ThreadPoolExecutor(workers or cores, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(before)


def simulate(
    home: Home,
    store: RunStore,
    registry: Registry,
    sender: Sender,
    trainers: Sequence[Train],
    progress: Progress,
    workers: int | None = None,
) -> State:
    """Train, witness and finalise a simulated run, from wherever it has got to."""
    run, signers = store.run, home.simulated_signers(store.run.id)
    with (
        home.journal(run, "coordinator") as notes,
        home.journal(run, "terminal") as journal,
        all_cores(workers) as pool,
    ):
        coordinator = Coordinator(store, notes, registry, sender, progress)
        # The terminals share one replay, but it is their own: they take nothing from the coordinator's.
        replica = Replica(store, journal)
        terminals = [Terminal(store, journal, i, signers[i], train) for i, train in enumerate(trainers)]

        def catch_up() -> State:
            while replica.follow():
                pass
            return replica.state

        def take_turns() -> None:
            state = catch_up()
            cohort = [terminals[index] for index in drawn(run, state)]
            for terminal in cohort:
                terminal.offer_key(state)
            list(pool.map(lambda terminal: terminal.vote(state), cohort))

        coordinator.train(take_turns)
        progress(Status("Finalising"))
        witness(home, store, [signer for signer in signers if signer.address in run.terms.witnesses], catch_up())
        coordinator.finalise()
        for terminal in terminals:
            terminal.forget()
        journal.compact()
    return replica.state
