"""What a federated model is compared with: counting, and the same network trained without votes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fedchain.federation.settings import Recipe, Settings
from fedchain.recommender import defaults
from fedchain.recommender.arrays import Bags, Users
from fedchain.recommender.model.baskets import Baskets, Repeats
from fedchain.recommender.model.loss import LocalLoss
from fedchain.recommender.model.network import Network
from fedchain.recommender.model.ranking import Ranker, Scorer
from fedchain.recommender.model.spec import ModelSpec
from fedchain.recommender.shards import Shard
from fedchain.tables import Interactions
from fedchain.training import rules
from fedchain.training.parameters import LocalModel, Loss, trained_parameters

Tick = Callable[[], None]
"""Called after every round. It may raise, to stop the training."""


def popularity(past: Interactions) -> Scorer:
    """The items in most baskets."""
    sold = torch.from_numpy(np.bincount(past.item, minlength=len(past.items)))
    share = sold / (sold.max() + 1.0)

    def score(baskets: Baskets, users: Users, traits: Bags | None) -> tuple[Tensor, Repeats]:
        return share.repeat(len(users), 1), baskets.repeats(baskets.now(users))

    return score


def buy_again(past: Interactions) -> Scorer:
    """What the customer bought most often, with ties and spare places settled by popularity."""
    popular = popularity(past)

    def score(baskets: Baskets, users: Users, traits: Bags | None) -> tuple[Tensor, Repeats]:
        scores, bought = popular(baskets, users, traits)
        customer, rows = baskets.rows(*baskets.span(users))
        np.add.at(scores.numpy(), (customer, baskets.item[rows]), np.float32(1))
        return scores, bought

    return score


def pooled(spec: ModelSpec, everything: Shard, settings: Settings, voters: int, tick: Tick) -> Scorer:
    """A federation's training, with its settings and number of examples, on one machine that holds every row."""
    recipe = Recipe.of(settings)
    task = LocalLoss(spec, everything.baskets, everything.traits, recipe.batch_size), recipe
    cohorts = [range(voters)] * (settings.rounds or 0)
    return Ranker(train_in_floats(spec.network(settings.seed), [task] * voters, recipe, cohorts, settings.seed, tick))


def alone(spec: ModelSpec, own: Shard, most_rounds: int, seed: int, tick: Tick) -> Scorer:
    """Training on one terminal's rows, with the defaults for their size."""
    voters, baskets = defaults.USUAL_VOTERS, defaults.examples_in(own.baskets)
    size = defaults.Size(len(spec.catalogue), baskets, voters, own.baskets.timed, len(own.baskets.item) / baskets)
    settings, config = defaults.choose(Settings(seed=seed), size, traits=own.traits is not None)
    settings = replace(settings, rounds=min(settings.rounds or most_rounds, most_rounds))
    return pooled(replace(spec, config=config), own, settings, voters, tick)


def train_in_floats(
    network: Network,
    tasks: Sequence[tuple[Loss, Recipe]],
    recipe: Recipe,
    cohorts: Sequence[Sequence[int]],
    seed: int,
    tick: Tick = lambda: None,
) -> Network:
    """The `carry` rule without its rounding. With a run's cohorts and seed, it sees that run's examples.

    A turn still moves a weight by at most one vote's worth. Without that bound, floats train a worse model.
    """
    model = LocalModel(network)
    weights = torch.cat([parameter.detach().flatten() for parameter in trained_parameters(network).values()])
    memories = [(rules.first_scales(model), torch.zeros_like(weights)) for _ in tasks]
    for update, cohort in enumerate(cohorts):
        tally = torch.zeros_like(weights)
        for terminal in cohort:
            (loss, own), (scales, total) = tasks[terminal], memories[terminal]
            model.flat.copy_(weights)
            rules.descend(model, loss, np.random.default_rng((seed, terminal, update + 1)), own, scales, total)
            spent = total.clamp(-1, 1)
            total.sub_(spent).clamp_(-2, 2)
            tally += spent
        weights.sub_(tally, alpha=recipe.lr * recipe.theta * (1 - update / len(cohorts)) / len(cohort))
        tick()
    model.flat.copy_(weights)
    assert isinstance(model.module, Network)
    return model.module
