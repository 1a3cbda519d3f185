"""How a terminal turns its gradients into a vote. The protocol does not depend on this."""

import math
import threading

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fedchain.federation.settings import Recipe
from fedchain.federation.terminal import Train
from fedchain.protocol.votes import Votes
from fedchain.protocol.weights import Weights
from fedchain.training.parameters import LocalModel, Loss

DECAY = 0.99
_REMAINDER_UNIT = 16_383
"""A remainder lies within 2 theta, and is saved as a 16-bit multiple of theta over this."""

Scales = NDArray[np.float64]
"""The steps taken so far, then each tensor's running mean of squared gradients."""


class Learner:
    """Forms votes on one model by one recipe. Several threads may use it at once."""

    def __init__(self, module: nn.Module, recipe: Recipe) -> None:
        self._module = module
        self._recipe = recipe
        self._local = threading.local()

    def trainer(self, loss: Loss, seed: tuple[int, ...] | None, own: Recipe | None = None) -> Train:
        """One terminal's training. With a seed it depends on that and the round, not on threads or restarts.

        A separate party gives none: whoever knew its seed could test guesses at its rows.
        `own` is this terminal's recipe, if that is not the run's.
        """
        recipe = own or self._recipe

        def train(round: int, weights: Weights, memory: bytes) -> tuple[Votes, bytes]:
            rng = np.random.default_rng(None if seed is None else (*seed, round))
            if not hasattr(self._local, "model"):
                self._local.model = LocalModel(self._module)
            model: LocalModel = self._local.model
            model.load(weights)
            if recipe.rule == "sign":
                return sign(model, loss, rng, recipe), b""
            return carry(model, loss, rng, recipe, memory)

        return train


def sign(model: LocalModel, loss: Loss, rng: np.random.Generator, recipe: Recipe) -> Votes:
    """The method to the letter: t descent steps, the gradient at the point reached, and its sign."""
    for _ in range(recipe.local_steps):
        for tensor, (gradient, _) in zip(model.tensors, model.gradient(loss, rng), strict=True):
            tensor.sub_(gradient, alpha=recipe.local_lr)
    reached = torch.cat([gradient.flatten() for gradient, _ in model.gradient(loss, rng)])
    return reached.sign().to(torch.int8).cpu().numpy()


def carry(
    model: LocalModel, loss: Loss, rng: np.random.Generator, recipe: Recipe, memory: bytes
) -> tuple[Votes, bytes]:
    """Vote only where the scaled gradients have added up to half of theta, and carry the rest over."""
    count = len(model.tensors)
    if memory:
        scales = np.frombuffer(memory, "<f8", 1 + count).copy()
        remainder = np.frombuffer(memory, "<i2", offset=scales.nbytes) * np.float32(1 / _REMAINDER_UNIT)
    else:
        # From zero, a terminal with few turns would never reach the threshold.
        scales = first_scales(model)
        remainder = rng.spawn(1)[0].random(model.flat.numel(), np.float32) - np.float32(0.5)

    total = torch.from_numpy(remainder).to(model.flat.device)
    descend(model, loss, rng, recipe, scales, total)
    x = total.cpu().numpy()
    vote = (x >= 0.5).view(np.int8) - (x <= -0.5).view(np.int8)
    x -= vote
    x.clip(-2, 2, out=x)
    x *= _REMAINDER_UNIT
    kept = np.rint(x, out=x).astype("<i2")
    return vote, b"".join((scales.data, kept.data))


def first_scales(model: LocalModel) -> Scales:
    return np.zeros(1 + len(model.tensors), "<f8")


def descend(
    model: LocalModel, loss: Loss, rng: np.random.Generator, recipe: Recipe, scales: Scales, total: torch.Tensor
) -> None:
    """Take the local steps, updating `scales` and adding the directions to `total` in units of theta.

    The scale is one number a tensor. With one a parameter, as in Adam, a terminal that never sold an
    item would vote it down at full strength.
    """
    if recipe.weight_decay:
        total.add_(model.flat, alpha=recipe.weight_decay / recipe.theta)
    totals, squares = model.split(total), scales[1:]
    for left in reversed(range(recipe.local_steps)):
        scales[0] += 1
        for i, (gradient, mean_square) in enumerate(model.gradient(loss, rng)):
            squares[i] = DECAY * squares[i] + (1 - DECAY) * mean_square
            scale = math.sqrt((1 - DECAY ** scales[0]) / max(squares[i], 1e-60))
            totals[i].add_(gradient, alpha=scale / math.sqrt(recipe.local_steps) / recipe.theta)
            if left:
                model.tensors[i].sub_(gradient, alpha=scale * recipe.local_lr)
