"""Parameters for items that a model was not trained on: from their content, or from a parent's."""

from dataclasses import replace

import msgspec
import numpy as np
import torch
from torch import Tensor

from fedchain.recommender.baskets import Floats
from fedchain.recommender.design import Design
from fedchain.recommender.network import FIRST, Network

_RIDGE = 3.0


@torch.no_grad()
def item_table(network: Network) -> Tensor:
    """A row for each item: its whole vector, then its appeal, how readily it is bought again, and its first appeal."""
    vectors = network.item_vectors(np.arange(len(network.items)))
    first = torch.zeros_like(network.appeal) if network.first_appeal is None else FIRST * network.first_appeal
    return torch.column_stack((vectors, network.appeal, network.repeat_item, first))


def estimate(table: Tensor, known: Floats, new: Floats) -> Tensor:
    """Rows of `item_table` for new items, by ridge regression on the known items' features."""
    features, mean = torch.from_numpy(known).double(), table.mean(0)
    gram = features.T @ features + _RIDGE * torch.eye(features.shape[1])
    fitted = torch.linalg.solve(gram, features.T @ (table - mean).double())
    estimated: Tensor = torch.from_numpy(new) @ fitted.float() + mean
    return estimated


def fitting(design: Design, parent: Design) -> Design:
    """The design with what it must share with a parent's for the weights to carry over."""
    buckets = parent.config.trait_buckets or design.config.trait_buckets
    known = dict(zip(parent.catalogue, parent.titles or (), strict=False))
    titles = design.titles or [known.get(item, "") for item in design.catalogue]
    config = msgspec.structs.replace(design.config, dimensions=parent.config.dimensions, trait_buckets=buckets)
    return replace(design, config=config, titles=titles if any(titles) else None)


@torch.no_grad()
def inherit(network: Network, design: Design, parent: Network, catalogue: list[str]) -> None:
    """Start where a parent with this catalogue stopped. Items that it knew score just as they did there."""
    own = dict(network.named_parameters())
    for name, parameter in parent.named_parameters():
        if name not in ("items", "appeal", "repeat_item", "first_appeal", "content"):
            own[name].copy_(parameter)

    position = {item: row for row, item in enumerate(catalogue)}
    before = np.array([position.get(item, -1) for item in design.catalogue])
    known, new = np.flatnonzero(before >= 0), np.flatnonzero(before < 0)
    table = item_table(parent)[before]
    if design.content:
        features = design.content.matrix()
        table[new] = estimate(table[known], features[known], features[new])
    else:
        table[new] = table[known].mean(0)
    # The content's weights start at zero, so these rows are the whole of each item's vector.
    network.items.copy_(table[:, :-3])
    network.appeal.copy_(table[:, -3])
    network.repeat_item.copy_(table[:, -2])
    if network.first_appeal is not None:
        network.first_appeal.copy_(table[:, -1] / FIRST)
