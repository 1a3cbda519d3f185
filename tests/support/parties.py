"""Real terminals and coordinators whose local work is trivial, so that a test needs no torch."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import fedchain
from fedchain.api.parties import open_planned
from fedchain.context import Context
from fedchain.federation.roles import take_part
from fedchain.progress import silent
from fedchain.protocol.run import RunRef
from tests.support.scripted import small_genesis


def random_votes(turn):
    return np.random.default_rng(turn.round).integers(-1, 2, turn.weights.size, np.int8), b"memory"


def terminal(run, store, home, *, rpc=None, train=random_votes, progress=silent):
    context = Context(home, rpc, progress=progress)
    return take_part(RunRef.parse(str(run)), store, Path(f"{home}-out"), context, lambda *_: train)


class Federation:
    """Separate homes and keys, with each party in a thread."""

    def __init__(self, folder, rpc, terminals, **settings):
        self.folder, self.rpc, self.store, self.home = folder, rpc, folder / "store", folder / "coordinator"
        self.homes = [folder / f"home-{i}" for i in range(terminals)]
        cards = [fedchain.keygen(f"shop-{i}", folder / f"{i}.card", home=home) for i, home in enumerate(self.homes)]
        context = Context(self.home, rpc)
        plan = open_planned(small_genesis(), fedchain.Settings(**settings), cards, (), self.store, context, False, None)
        self.run = plan.run

    def play(self, present=None, *, coordinator_progress=silent, trainers=None, **options):
        """The outcome of the coordinator and then of each terminal present: a result, or an error."""
        homes = self.homes if present is None else [self.homes[i] for i in present]
        with ThreadPoolExecutor(len(homes) + 1) as pool:
            parties = [
                pool.submit(
                    fedchain.coordinate,
                    self.run,
                    out=self.folder / "out",
                    home=self.home,
                    progress=coordinator_progress,
                ),
                *(
                    pool.submit(terminal, self.run, self.store, home, rpc=self.rpc, train=train, **options)
                    for home, train in zip(homes, trainers or [random_votes] * len(homes), strict=True)
                ),
            ]
            return [party.exception() or party.result() for party in parties]

    def audit(self):
        return fedchain.audit(self.store, run=self.run, home=self.home)
