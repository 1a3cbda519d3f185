"""The recommender as the federation sees it: a module, settings, and one loss for each terminal."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from fedchain.errors import InputError
from fedchain.federation.settings import Settings
from fedchain.federation.workbench import Loss, load_weights
from fedchain.provenance.verify import VerifiedModel
from fedchain.recommender.baskets import Baskets
from fedchain.recommender.design import Design
from fedchain.recommender.network import DECAYS, Network
from fedchain.tables import Interactions

DEFAULT_TERMINALS = 10


def with_defaults(settings: Settings) -> Settings:
    return settings.with_defaults(rounds=200, batch_size=128, lr=0.02, local_lr=0.01)


def deal(rows: Interactions, terminals: int | None, seed: int) -> Iterator[Baskets]:
    """Each terminal's own rows: by the terminal column, or else with whole customers dealt at random."""
    if rows.terminal is not None:
        owner = rows.terminal
    else:
        terminals = DEFAULT_TERMINALS if terminals is None else terminals
        if not 1 <= terminals <= len(rows.users):
            raise InputError(
                f"Cannot deal {len(rows.users):,} customers to {terminals:,} terminals: each needs at least one. "
                "Give more data, or another number to --terminals."
            )
        owner = (np.random.default_rng(seed).permutation(len(rows.users)) % terminals).astype(np.int32)[rows.user]
    order = np.argsort(owner, kind="stable")
    for own in np.split(order, np.cumsum(np.bincount(owner))[:-1]):
        yield Baskets(rows.user[own], rows.item[own], None if rows.time is None else rows.time[own])


def local_loss(design: Design, own: Baskets, batch_size: int) -> Loss:
    """The loss of a terminal that holds these rows and no others."""
    kept = 1 - design.config.dropout / 100

    def loss(network: nn.Module, rng: np.random.Generator) -> Tensor:
        histories, example, item = own.sample(batch_size, rng)
        keep = rng.random((batch_size, len(DECAYS) * design.config.dimensions), np.float32) < kept
        scores: Tensor = network(histories, torch.from_numpy(keep) / kept)
        share = torch.from_numpy(np.bincount(example)[example] ** -0.5).float()
        return -(scores.log_softmax(1)[example, item] * share).sum() / share.sum()

    return loss


def inherit(network: Network, design: Design, parent: VerifiedModel) -> None:
    """Start from a parent's weights."""
    if Design.read(parent.files) != design:
        raise InputError("The parent has another catalogue. Give the same items, or leave out --parent.")
    load_weights(network, parent.run.manifest.tensors, parent.weights)
