"""A federated model beside its baselines, on held-out baskets: what does a member gain by joining?"""

import threading
from collections.abc import Collection
from concurrent.futures import CancelledError, wait
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedchain.federation.settings import Recipe, Settings
from fedchain.progress import Progress, Status
from fedchain.recommender import shards
from fedchain.recommender.arrays import Bags, Users
from fedchain.recommender.evaluation import BASELINES, baselines
from fedchain.recommender.evaluation.metrics import Evaluation, Holdout, Method, Ranked, rank, summarise
from fedchain.recommender.model.baskets import Baskets
from fedchain.recommender.model.ranking import Ranker, Scorer
from fedchain.recommender.model.spec import ModelSpec
from fedchain.recommender.serving.recommender import Recommender
from fedchain.training.hardware import all_cores

_Results = list[tuple[Ranked, Ranked]]


@dataclass(frozen=True)
class Trial:
    """Held-out baskets on which to measure one method after another."""

    holdout: Holdout
    traits: Bags | None
    k: int = 10

    @cached_property
    def baskets(self) -> Baskets:
        past = self.holdout.past
        return Baskets(past.user, past.item, past.time)

    def measure(self, name: str, scorer: Scorer) -> Method:
        return summarise(name, self.rank(scorer), len(self.holdout.past.items))

    def rank(self, scorer: Scorer, users: Users | None = None) -> _Results:
        return rank(scorer, self.holdout, self.baskets, self.traits, self.k, users)


def compare(
    trial: Trial, model: Recommender, settings: Settings, wanted: Collection[str], progress: Progress
) -> Evaluation:
    """`trial` has its rows dealt to terminals. Pooled training takes `settings`, and defaults for the rest."""
    progress(Status("Evaluating"))
    past = trial.holdout.past
    methods = [trial.measure("federated", Ranker(model.network))]
    if "popularity" in wanted:
        methods.append(trial.measure("popularity", baselines.popularity(past)))
    if "buy-again" in wanted:
        methods.append(trial.measure("buy-again", baselines.buy_again(past)))
    methods += _trained(trial, model.spec, settings, wanted, progress)
    return Evaluation(trial.k, methods, model.verification.run, model.verification.model_hash)


def of_member(holdout: Holdout, traits: Bags | None, progress: Progress, model: Recommender) -> Evaluation:
    """On one member's own rows, which are all that it has to pool."""
    holdout = replace(holdout, past=shards.deal(holdout.past, 1, seed=0))
    return compare(Trial(holdout, traits), model, Settings(votes="open"), set(BASELINES) - {"pooled"}, progress)


def _trained(
    trial: Trial, spec: ModelSpec, settings: Settings, wanted: Collection[str], progress: Progress
) -> list[Method]:
    """The baselines that need training, side by side on all cores."""
    if not {"alone", "pooled"} & set(wanted):
        return []
    past = trial.holdout.past
    assert past.terminal is not None
    own = shards.shards_of(past, trial.traits)
    recipe = Recipe.of(shards.choose_for(list(own.values()), len(past.items), settings)[0])
    # A customer of several terminals is served by the one that they bought from last.
    users = np.unique(trial.holdout.user)
    served_by = past.terminal[past.user.searchsorted(users, "right") - 1]
    stopped = threading.Event()

    def tick(_: float) -> None:
        if stopped.is_set():
            raise CancelledError

    def pooled() -> _Results:
        return trial.rank(baselines.pooled(spec, shards.Shard.of(past, trial.traits), recipe, settings.seed, tick))

    def alone(terminal: int) -> _Results:
        scorer = baselines.alone(spec, own[terminal], settings.seed, tick)
        return trial.rank(scorer, users[served_by == terminal])

    with all_cores() as pool:
        try:
            jobs = {"pooled": [pool.submit(pooled)]} if "pooled" in wanted else {}
            if "alone" in wanted:
                jobs = {"alone": [pool.submit(alone, terminal) for terminal in np.unique(served_by).tolist()]} | jobs
            every = [job for method in jobs.values() for job in method]
            while pending := wait(every, timeout=0.5).not_done:
                progress(Status("Training the baselines", len(every) - len(pending), len(every)))
        finally:
            stopped.set()  # Otherwise Ctrl-C would wait for a whole training.
    return [
        summarise(name, [batch for job in method for batch in job.result()], len(past.items))
        for name, method in jobs.items()
    ]
