"""Settings from the size of the data, by formula."""

import math
from dataclasses import dataclass, replace

from fedchain.federation.grouping import plan_groups
from fedchain.federation.settings import Recipe, Settings
from fedchain.recommender.model.baskets import Baskets
from fedchain.recommender.model.spec import Config

PASSES = 13
"""Over the data, where `MOST_EXAMPLES` allows. Large baskets get a few more, as each pass sees a part of them."""
MOST_EXAMPLES = 6_000_000
"""About a minute and a half on two cores."""
LONG_RUN = 16_000_000
"""Examples from which a wider model pays."""
ROUNDS = 100, 600
STORE_BYTES = 1.2e9
"""Of masked votes, above which a large model gets fewer rounds with more local steps."""
TRAIT_BUCKETS = 1024
GUESSED_BASKETS_AN_ITEM = 30
USUAL_VOTERS = 5


@dataclass(frozen=True)
class Size:
    items: int
    baskets: float
    """Of all terminals together, as `examples_in` counts them."""
    terminals: int
    ordered: bool = True
    basket_size: float = 4


def examples_in(own: Baskets) -> float:
    """Its baskets. A set of items gives another example each time it is split, so it counts by its size."""
    return len(own) if own.timed else max(len(own), len(own.item) / 16)


def voters_of(terminals: int, settings: Settings) -> float:
    """In an average round."""
    groups, drawn = plan_groups(terminals, settings)
    return terminals * drawn / len(groups)


def choose(settings: Settings, size: Size, *, traits: bool) -> tuple[Settings, Config]:
    """Fill in what the user left open. A round is the same work however many there are, so more train longer."""
    voters = voters_of(size.terminals, settings)
    # With few baskets an item and several passes, a model learns them by heart unless it is held back.
    risk = min(0.82 - 0.135 * math.log(size.baskets / size.items), 0.45) * min(MOST_EXAMPLES / size.baskets / 4, 1)
    dropout = max(round(20 * risk), 1) / 20
    usual_batch = _within(size.baskets / 128, 32, 1024)
    batch = settings.batch_size or _power_of_two(max(usual_batch * min(USUAL_VOTERS / voters, 1) ** 0.5, 16))

    steps = min(PASSES * size.basket_size**0.1 * size.baskets, MOST_EXAMPLES) / (voters * batch)
    most_rounds = _within(STORE_BYTES / (voters * size.items * 32), *ROUNDS)
    local_steps = settings.local_steps or min(math.ceil(steps / most_rounds), 16)
    rounds = 50 * round(_within(steps / local_steps, ROUNDS[0], most_rounds) / 50)
    lr = round(0.04 - 0.04 * dropout, 3)
    if settings.rule == "sign":  # Its local steps are along the raw gradient, and every vote is at full strength.
        settings = settings.with_defaults(lr=0.015, local_lr=0.1, local_steps=1)
    settings = settings.with_defaults(
        rounds=rounds, local_steps=local_steps, batch_size=batch, lr=lr, local_lr=round(lr / 2, 3), theta=3.5
    )

    examples = (settings.rounds or rounds) * voters * local_steps * batch
    long_run = examples >= LONG_RUN and size.baskets >= 100 * size.items
    dropout += 0.15 * long_run
    # The log of what weight decay alone would divide the weights by, over the whole run.
    shrinkage = min(2 * dropout * examples / (PASSES * size.baskets), 1) / size.basket_size**0.75
    decay = 2 * shrinkage / (max(settings.rounds or rounds, ROUNDS[0]) * lr)
    return settings.with_defaults(weight_decay=round(decay, 3)), Config(
        model="history-encoder",
        dimensions=128 if long_run else 64 if size.items > 500 else 32,
        trait_buckets=TRAIT_BUCKETS * traits,
        ordered=size.ordered,
        dropout=round(100 * dropout),
        typical=round(math.log2(max(size.baskets / size.terminals, 1))),
    )


def own_recipe(recipe: Recipe, config: Config, own: Baskets) -> Recipe:
    """The run's recipe, scaled so that every basket counts about the same whichever terminal holds it.

    With equal say, a small terminal's few customers would be learnt by heart and a large one's hardly seen. So a
    large terminal takes more local steps, and a small one smaller batches and fewer non-zero votes. It works
    this out alone, and tells nobody.
    """
    share = min(examples_in(own) / 2**config.typical, 16)
    if recipe.rule == "sign" or 0.6 < share < 1.7:
        return recipe
    steps = max(round(recipe.local_steps * share), 1)
    batch = max(round(recipe.batch_size * min(recipe.local_steps * share / steps, 1)), min(recipe.batch_size, 8))
    return replace(recipe, local_steps=steps, batch_size=batch, theta=recipe.theta / math.sqrt(share))


def _within(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def _power_of_two(value: float) -> int:
    return 1 << round(math.log2(value))
