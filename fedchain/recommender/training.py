"""The recommender as the federation sees it: a network, and each terminal's own rows, loss and recipe."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from fedchain.errors import InputError
from fedchain.federation.settings import Recipe, Settings
from fedchain.federation.workbench import Loss
from fedchain.progress import notices
from fedchain.provenance.verify import VerifiedModel
from fedchain.recommender import defaults, newcomers
from fedchain.recommender.attributes import Bags, titles
from fedchain.recommender.baskets import Baskets
from fedchain.recommender.content import Encoders, fit_content
from fedchain.recommender.design import Config, Design, rebuild
from fedchain.recommender.loss import LocalLoss
from fedchain.recommender.network import Network
from fedchain.tables import Attributes, Interactions

DEFAULT_TERMINALS = 10


@dataclass(frozen=True)
class Share:
    """All that one terminal holds."""

    baskets: Baskets
    traits: Bags | None
    """A row for each customer number in `baskets`."""

    @classmethod
    def of(cls, rows: Interactions, traits: Bags | None, own: NDArray[np.int64] | slice = slice(None)) -> "Share":
        users, user = np.unique(rows.user[own], return_inverse=True)
        baskets = Baskets(user.astype(np.int32), rows.item[own], None if rows.time is None else rows.time[own])
        return cls(baskets, None if traits is None else traits.take(users.astype(np.int64)))

    def lesson(self, design: Design, recipe: Recipe) -> tuple[Loss, Recipe]:
        """This terminal's loss, and the run's recipe as it applies to a terminal of this size."""
        own = defaults.own_recipe(recipe, design.config, self.baskets)
        return LocalLoss(design, self.baskets, self.traits, own.batch_size), own


def deal(rows: Interactions, terminals: int | None, seed: int) -> Interactions:
    """The rows with a terminal each: by the terminal column, or else with whole customers dealt at random."""
    if rows.terminal is not None:
        return rows
    terminals = DEFAULT_TERMINALS if terminals is None else terminals
    if not 1 <= terminals <= len(rows.users):
        raise InputError(
            f"Cannot deal {len(rows.users):,} customers to {terminals:,} terminals: each needs at least one. "
            "Give more data, or another number to `terminals=`."
        )
    owner = (np.random.default_rng(seed).permutation(len(rows.users)) % terminals).astype(np.int32)
    return replace(rows, terminal=owner[rows.user])


def shares_of(rows: Interactions, traits: Bags | None) -> dict[int, Share]:
    """By terminal, for each that has any of these dealt rows."""
    assert rows.terminal is not None
    order = np.argsort(rows.terminal, kind="stable")
    terminals, starts = np.unique(rows.terminal[order], return_index=True)
    parts = zip(terminals.tolist(), np.split(order, starts[1:]), strict=True)
    return {terminal: Share.of(rows, traits, own) for terminal, own in parts}


def choose_for(shares: list[Share], items: int, settings: Settings) -> tuple[Settings, Config]:
    baskets = sum(defaults.examples_in(share.baskets) for share in shares)
    rows = sum(len(share.baskets.item) for share in shares)
    size = defaults.Size(items, baskets, len(shares), shares[0].baskets.timed, rows / baskets)
    return defaults.choose(settings, size, traits=shares[0].traits is not None)


def design_for(catalogue: list[str], items: Attributes | None, encoders: Encoders, config: Config) -> Design:
    if items is None:
        if encoders != Encoders():
            raise InputError("An encoder needs text or pictures to encode. Give them with `items=`.")
        return Design(catalogue, config)
    named = titles(items)
    with one_core():
        content = fit_content(items, encoders)
    if content:
        notices.info("Item features come from %s.", ", ".join(map(repr, items.columns)))
    return Design(catalogue, config, [named.get(item, "") for item in catalogue] if named else None, content)


def first_network(design: Design, seed: int, parent: VerifiedModel | None) -> tuple[Design, Network]:
    """The network that a run starts from, and the design as far as a parent changes it."""
    if parent is None:
        return design, design.network(seed)
    before, trained = rebuild(parent)
    if not (shared := len(set(before.catalogue) & set(design.catalogue))):
        raise InputError("The parent's catalogue has no item of this one. Check the item ids, or leave out `parent=`.")
    notices.info("The parent knows %s of the %s items.", f"{shared:,}", f"{len(design.catalogue):,}")
    design = newcomers.fitting(design, before)
    network = design.network(seed)
    with one_core():
        newcomers.inherit(network, design, trained, before.catalogue)
    return design, network


@contextmanager
def one_core() -> Iterator[None]:
    """For arithmetic that gets pinned: splitting one sum over cores would change its rounding."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
