"""What a federated model is compared with: counting, and the same network trained without votes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fedchain.federation import rules
from fedchain.federation.settings import Recipe, Settings
from fedchain.federation.workbench import Loss, Workbench, trained_parameters
from fedchain.recommender import defaults
from fedchain.recommender.attributes import Bags
from fedchain.recommender.baskets import Baskets, Repeats
from fedchain.recommender.design import Design
from fedchain.recommender.loss import LocalLoss
from fedchain.recommender.network import Network
from fedchain.recommender.ranking import Ranker, Scorer, Users
from fedchain.recommender.training import Share
from fedchain.tables import Interactions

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


def pooled(design: Design, everything: Share, settings: Settings, voters: int, tick: Tick) -> Scorer:
    """A federation's training, with its settings and number of examples, on one machine that holds every row."""
    recipe = Recipe.of(settings)
    lesson = LocalLoss(design, everything.baskets, everything.traits, recipe.batch_size), recipe
    cohorts = [range(voters)] * (settings.rounds or 0)
    return Ranker(
        train_in_floats(design.network(settings.seed), [lesson] * voters, recipe, cohorts, settings.seed, tick)
    )


def alone(design: Design, own: Share, most_rounds: int, seed: int, tick: Tick) -> Scorer:
    """Training on one terminal's rows, with the defaults for their size."""
    voters, baskets = defaults.USUAL_VOTERS, defaults.examples_in(own.baskets)
    size = defaults.Size(len(design.catalogue), baskets, voters, own.baskets.timed, len(own.baskets.item) / baskets)
    settings, config = defaults.choose(Settings(seed=seed), size, traits=own.traits is not None)
    settings = replace(settings, rounds=min(settings.rounds or most_rounds, most_rounds))
    return pooled(replace(design, config=config), own, settings, voters, tick)


def train_in_floats(
    network: Network,
    lessons: Sequence[tuple[Loss, Recipe]],
    recipe: Recipe,
    cohorts: Sequence[Sequence[int]],
    seed: int,
    tick: Tick = lambda: None,
) -> Network:
    """The `carry` rule without its rounding. With a run's cohorts and seed, it sees that run's examples.

    A turn still moves a weight by at most one vote's worth. Without that bound, floats train a worse model.
    """
    bench = Workbench(network)
    weights = torch.cat([parameter.detach().flatten() for parameter in trained_parameters(network).values()])
    memories = [(rules.first_scales(bench), torch.zeros_like(weights)) for _ in lessons]
    for update, cohort in enumerate(cohorts):
        tally = torch.zeros_like(weights)
        for terminal in cohort:
            (loss, own), (scales, total) = lessons[terminal], memories[terminal]
            bench.flat.copy_(weights)
            rules.descend(bench, loss, np.random.default_rng((seed, terminal, update + 1)), own, scales, total)
            spent = total.clamp(-1, 1)
            total.sub_(spent).clamp_(-2, 2)
            tally += spent
        weights.sub_(tally, alpha=recipe.lr * recipe.theta * (1 - update / len(cohorts)) / len(cohort))
        tick()
    bench.flat.copy_(weights)
    assert isinstance(bench.module, Network)
    return bench.module
