"""The model: it encodes a customer's history into a vector, and scores items against that."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedchain.recommender.baskets import Histories

DECAYS = (0.3, 0.75, 0.97)
"""How much a basket still counts when one more follows it, in each of three views of a history."""


class Network(nn.Module):
    """It has no per-customer parameters, so the chain covers all of it and a new customer is served at once."""

    def __init__(self, items: int, dimensions: int) -> None:
        super().__init__()
        self.items = nn.Parameter(torch.randn(items, dimensions) * 0.05)
        self.bias = nn.Parameter(torch.zeros(items))
        self.mix = nn.Linear(len(DECAYS) * dimensions, dimensions)
        self.hidden = nn.Linear(dimensions, 2 * dimensions)
        self.out = nn.Linear(2 * dimensions, dimensions)
        self.norm = nn.LayerNorm(dimensions)
        self.repeat = nn.Linear(dimensions, 1)

    def forward(self, histories: Histories, keep: Tensor | None = None) -> Tensor:
        """A score for each example and item. `keep` is training's dropout mask."""
        example, item = torch.from_numpy(histories.example), torch.from_numpy(histories.item)
        offsets = torch.from_numpy(np.searchsorted(histories.example, np.arange(histories.size)))
        views = []
        for decay in DECAYS:
            weights = np.maximum(decay**histories.age, 1e-6)
            weights /= np.sqrt(np.bincount(histories.example, weights**2, histories.size))[histories.example]
            recency = torch.from_numpy(weights.astype(np.float32))
            views.append(functional.embedding_bag(item, self.items, offsets, mode="sum", per_sample_weights=recency))
        pooled = torch.cat(views, dim=1)
        mixed = self.mix(pooled if keep is None else pooled * keep)
        customer = self.norm(mixed + self.out(functional.gelu(self.hidden(mixed))))

        counts = torch.zeros(histories.size, len(self.bias)).index_put_((example, item), torch.ones(()), True)
        return torch.addmm(self.bias, customer, self.items.T).addcmul_(self.repeat(customer), counts.log1p_())
