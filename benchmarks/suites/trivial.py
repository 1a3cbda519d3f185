"""The trivial local work that every engine is given: one gradient of a quadratic."""

import torch
from torch import Tensor, nn

PARAMETERS = 110_000
WARM_UP = 3
"""Rounds that no engine is timed on."""


class Quadratic(nn.Module):
    def __init__(self, parameters: int = PARAMETERS) -> None:
        super().__init__()
        self.w = nn.Parameter(torch.randn(parameters, generator=torch.Generator().manual_seed(0)))

    def loss(self, _: object = None) -> Tensor:
        return self.w @ self.w


def no_batch(*_: object) -> None:
    return None


def per_round(ends: list[float]) -> float:
    """The mean, from the time or the count at which each round ended."""
    return (ends[-1] - ends[WARM_UP]) / (len(ends) - 1 - WARM_UP)
