"""The driver that plays every party on one machine."""

from collections.abc import Sequence

from fedchain.federation.coordinator import Coordinator
from fedchain.federation.crew import crew
from fedchain.federation.replica import Replica
from fedchain.federation.terminal import Terminal, Train
from fedchain.ledger.registry import Registry
from fedchain.ledger.sender import Sender
from fedchain.progress import Progress, Status
from fedchain.protocol.replay import State
from fedchain.provenance.statements import witness
from fedchain.storage.home import Home
from fedchain.storage.run_store import RunStore


def simulate(
    home: Home,
    store: RunStore,
    registry: Registry,
    sender: Sender,
    trainers: Sequence[Train],
    progress: Progress,
    workers: int | None,
    processes: bool,
) -> State:
    """Train, witness and finalise a simulated run, from wherever it has got to."""
    run, signers = store.run, home.simulated_signers(store.run.id)

    def seat(index: int) -> Terminal:
        return Terminal(store, journal, index, signers[index], trainers[index])

    with (
        home.journal(run, "coordinator") as notes,
        home.journal(run, "terminal") as journal,
        crew(run, journal, seat, workers, processes) as play,
    ):
        coordinator = Coordinator(store, notes, registry, sender, progress)
        # The terminals share one replay, but it is their own: they take nothing from the coordinator's.
        replica = Replica(store, journal)

        def catch_up() -> State:
            while replica.follow():
                pass
            return replica.state

        coordinator.train(lambda: play(catch_up()))
        progress(Status("Finalising"))
        witness(home, store, [signer for signer in signers if signer.address in run.terms.witnesses], catch_up())
        coordinator.finalise()
        for index in range(len(trainers)):
            seat(index).forget()
        journal.compact()
    return replica.state
