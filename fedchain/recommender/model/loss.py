"""One terminal's loss: predict its own customers' baskets among a sample of the catalogue."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from fedchain.recommender.arrays import Bags, Floats, Indices, Users
from fedchain.recommender.model.baskets import Baskets, Histories, Repeats, Windows
from fedchain.recommender.model.network import COLD_BIAS_SCALE, MEMORY, Network
from fedchain.recommender.model.spec import ModelSpec

_RECENCY = 16
"""A basket with this many after it counts half as much as its customer's last: serving starts from there."""
_NEGATIVES = 400
"""In a batch, for a small catalogue and baskets of one item. Larger ones get a few times as many."""
_LONGEST_WINDOW = 32
_LARGEST_SET = 200
"""Of a larger set of items, one example takes about this many."""
_HISTORY_DROPOUT = 0.02
"""The share of moments that go without their history, so that a stranger gets a sensible answer."""
_TRAITS_PENALTY = 1e-5
"""Holds back attributes that few customers share, such as postcodes, which would learn those few by heart."""
_MASKED = -40.0
"""Added to a score to take it out of a softmax."""


class _Batch(NamedTuple):
    baskets: Baskets
    windows: Windows
    weight: Floats
    owner: Users
    """These two have an entry for each moment."""


class LocalLoss:
    """It sees one terminal's rows and no others. `traits` has a row for each customer number in `own`."""

    def __init__(self, spec: ModelSpec, own: Baskets, traits: Bags | None, batch_size: int) -> None:
        self._own, self._traits, self._batch_size = own, traits, batch_size
        self._dropout = spec.config.dropout / 100
        self._first, end = own.span(own.owner)
        if own.timed:
            self._weight = 1 / (1 + (end - 1 - np.arange(len(own))) / _RECENCY)
            self._weight[self._first == np.arange(len(own))] *= 0.3  # There is no history to learn from.
        else:
            self._weight = np.sqrt(np.diff(own.starts))
        self._cumulative = np.cumsum(self._weight)

        items = len(spec.catalogue)
        negatives = _NEGATIVES * np.clip(items / 3500, 1, 100) ** 0.25 * min(len(own.item) / len(own), 16) ** 0.125
        counts = np.bincount(own.item, minlength=items)
        popularity = (counts + 0.2 * max(counts.mean(), 1)) ** 0.75
        self._chance = np.minimum(negatives * popularity / popularity.sum(), 1).astype(np.float32)
        """That an item is among a batch's negatives."""

    def __call__(self, network: nn.Module, rng: np.random.Generator) -> Tensor:
        assert isinstance(network, Network)
        batch = self._windows(rng) if self._own.timed else self._splits(rng)
        loss = self._loss(network, batch, rng)
        return loss if network.cold_bias is None else loss + self._strangers_loss(network, rng) / 4

    def _strangers_loss(self, network: Network, rng: np.random.Generator) -> Tensor:
        """Predict any purchase from its customer's attributes alone."""
        assert network.cold_bias is not None
        assert network.first_traits is not None
        rows = rng.integers(len(self._own.item), size=self._batch_size)
        bought, negatives = self._own.item[rows], np.flatnonzero(self._negatives(rng))
        customers = network.strangers(len(rows), self._some_traits(self._own.owner[self._own.basket[rows]], rng))
        vectors = network.item_vectors(np.append(bought, negatives))
        bias = COLD_BIAS_SCALE * network.pick(network.cold_bias, np.append(bought, negatives))
        scores = (customers * vectors[: len(rows)]).sum(1) + bias[: len(rows)]
        offset = bias[len(rows) :] - network.tensor(np.log(self._chance[negatives]))
        logits = torch.addmm(offset, customers, vectors[len(rows) :].T)
        logits = logits.masked_fill(network.tensor(bought[:, None] == negatives), _MASKED)
        cross_entropy = functional.softplus(_log_sum_exp(logits) - scores).mean()
        return cross_entropy + _TRAITS_PENALTY * network.first_traits.square().sum()

    def _negatives(self, rng: np.random.Generator) -> NDArray[np.bool_]:
        sampled: NDArray[np.bool_] = rng.random(len(self._chance), np.float32) < self._chance
        sampled[rng.integers(len(sampled))] |= not sampled.any()
        return sampled

    def _some_traits(self, owner: Users, rng: np.random.Generator) -> Bags | None:
        """Some go without, as some customers will."""
        if self._traits is None:
            return None
        return self._traits.take(np.where(rng.random(len(owner)) > 0.2, owner, -1))

    def _loss(self, network: Network, batch: _Batch, rng: np.random.Generator) -> Tensor:
        baskets, windows, weight, owner = batch
        end = windows.end.ravel()
        moment, rows = baskets.rows(end, end + 1)
        bought, sampled = baskets.item[rows], self._negatives(rng)
        negatives = np.flatnonzero(sampled)

        recalled = rng.random(len(end), np.float32) > _HISTORY_DROPOUT
        traits = self._some_traits(owner, rng)
        histories = baskets.histories(windows, MEMORY)
        if self._own.timed and len(self._own.item) > len(self._own):
            histories = _thinned(histories, 1.25 * self._dropout, rng)
        used, places = np.unique(np.concatenate((histories.item, bought, negatives)), return_inverse=True)
        past, targets = np.split(places, [len(histories.item)])
        histories = replace(histories, item=past, depth=histories.depth * recalled.reshape(histories.depth.shape))
        vectors = network.item_vectors(used)
        customers = network.customers(histories, vectors, traits, partial(_dropped, self._dropout, rng))
        customers = _dropped(min(self._dropout - 0.05, 0.2), rng, customers)
        positive_vectors, negative_vectors = network.pick(vectors, targets).split([len(bought), len(negatives)])  # type: ignore[no-untyped-call]

        def bonus(repeats: Repeats, usual: Tensor) -> Tensor:
            return network.repeat_bonus(customers, repeats, usual) * network.tensor(recalled[repeats.moment])

        scores = (network.pick(customers, moment) * positive_vectors).sum(1) + network.pick(network.item_bias, bought)
        which, repeats = baskets.repeated(windows, moment, rows)
        scores = scores.index_add(0, network.tensor(which), bonus(repeats, network.pick(scores, which)))

        # Each negative stands for 1 / chance items, so the sum over them estimates that over the catalogue.
        log_chance = np.log(self._chance[negatives])
        offset = network.pick(network.item_bias, negatives) - network.tensor(log_chance)
        logits = torch.addmm(offset, customers, negative_vectors.T).flatten()
        repeats, column, hit = baskets.repeats(windows, sampled), np.cumsum(sampled) - 1, sampled[bought]
        again = repeats.moment * len(negatives) + column[repeats.item]
        usual = network.pick(logits, again) + network.tensor(log_chance[column[repeats.item]])
        own = moment[hit] * len(negatives) + column[bought[hit]]
        changes = torch.cat((bonus(repeats, usual), usual.new_full((len(own),), _MASKED)))
        logits = logits.index_add(0, network.tensor(np.append(again, own)), changes).view(len(end), -1)

        share = (weight[moment] * np.bincount(moment)[moment] ** -0.35).astype(np.float32)
        return _cross_entropy(network, scores, moment, _log_sum_exp(logits)) @ network.tensor(share / share.sum())

    def _draw(self, count: int, rng: np.random.Generator) -> Indices:
        return np.asarray(self._cumulative.searchsorted(rng.random(count) * self._cumulative[-1]))

    def _windows(self, rng: np.random.Generator) -> _Batch:
        """Runs of baskets in order, which may span customers."""
        length = min(max(self._batch_size // 16, 1), _LONGEST_WINDOW, len(self._own))
        count = self._batch_size // length
        start = (self._draw(count, rng) - rng.integers(length, size=count)).clip(0, len(self._own) - length)
        end = start[:, None] + np.arange(length)
        weight = self._weight[end]
        weight /= weight.mean(1, keepdims=True)  # The draw has already favoured the window by this much.
        owner = self._own.owner[end.ravel()]
        return _Batch(self._own, Windows(start, self._first[end]), weight.ravel().astype(np.float32), owner)

    def _splits(self, rng: np.random.Generator) -> _Batch:
        """Without times a customer's items are one set: a sample of it becomes a basket that predicts the rest."""
        chosen = self._draw(self._batch_size, rng)
        example, rows = self._own.rows(chosen, chosen + 1)
        sizes = np.bincount(example)
        lot = rng.random(len(rows)) * np.maximum(sizes / _LARGEST_SET, 1)[example]
        lot[np.cumsum(sizes) - 1 - rng.integers(sizes)] = 0
        later = (lot < rng.uniform(0.05, 0.5, len(chosen))[example]).astype(np.int64)
        order = np.lexsort((later, example))
        order = order[lot[order] < 1]
        split = Baskets(example[order].astype(np.int32), self._own.item[rows[order]].astype(np.int32), later[order])
        first, end = split.span(np.arange(len(chosen), dtype=np.int32))
        owner = self._own.owner[chosen]
        return _Batch(split, Windows(end - 1, first[:, None]), np.ones(len(chosen), np.float32), owner)


def _log_sum_exp(scores: Tensor) -> Tensor:
    """Of each row. Unlike torch's own, it takes the exponentials once for both passes."""
    peak = scores.detach().amax(1)
    return (scores - peak[:, None]).exp_().sum(1).log() + peak


def _cross_entropy(network: Network, scores: Tensor, moment: Indices, log_partition: Tensor) -> Tensor:
    """Minus the log of each purchase's share, among its own basket and its moment's negatives: a sampled softmax."""
    lead = (scores - network.pick(log_partition, moment)).double()
    basket = lead.new_zeros(len(log_partition)).index_add(0, network.tensor(moment), lead.clamp(max=600).exp())
    return (network.pick(basket.log1p(), moment) - lead).float()


def _thinned(histories: Histories, rate: float, rng: np.random.Generator) -> Histories:
    """Leave purchases out of the larger baskets, which would otherwise tell whose history it is."""
    sizes = np.bincount(histories.slot)[histories.slot]
    kept = rng.random(len(sizes), np.float32) >= rate * (1 - 1 / sizes)
    return replace(histories, slot=histories.slot[kept], item=histories.item[kept])


def _dropped(rate: float, rng: np.random.Generator, values: Tensor) -> Tensor:
    """Dropout from the terminal's generator, not from torch's, which threads share."""
    if rate <= 0:
        return values
    noise = rng.bit_generator.random_raw(-(-values.numel() // 8)).view(np.uint8)[: values.numel()]
    kept = np.multiply(noise >= round(256 * rate), 1 / (1 - rate), dtype=np.float32)
    return values * torch.from_numpy(kept).to(values.device).view_as(values)
