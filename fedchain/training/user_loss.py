"""A user's own loss and data as a terminal's training."""

import hashlib
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedchain.errors import InputError
from fedchain.federation.terminal import Train, Turn
from fedchain.protocol.votes import Votes
from fedchain.training.batches import Sample, moved
from fedchain.training.frozen import frozen_tensors, raw
from fedchain.training.module_checks import changed_buffer
from fedchain.training.parameters import Loss

BatchLoss = Callable[[Any, Any], Tensor]
"""From the module and a batch to one number."""

_RNG_LOCKS: dict[int, AbstractContextManager[object]] = {}
"""By process: a fork has a generator of its own, and may inherit its parent's lock while that is held."""


def local_loss(module: nn.Module, loss: BatchLoss, sample: Sample, batch_size: int, seeded: bool) -> Loss:
    """One terminal's loss. With `seeded`, torch's global generator is reseeded for each batch."""
    device = next(module.parameters()).device

    def unguarded(model: nn.Module, rng: np.random.Generator) -> Tensor:
        before = {name: (buffer, buffer._version) for name, buffer in model.named_buffers()}
        value = loss(model, moved(sample(rng, batch_size), device))
        for name, buffer in model.named_buffers():
            old, version = before.get(name, (None, 0))
            if (buffer is not old or buffer._version != version) and name in frozen_tensors(model):
                raise changed_buffer(name)
        if not (isinstance(value, Tensor) and value.numel() == 1 and value.requires_grad):
            raise InputError("The loss must return one number that depends on the module, such as a batch's mean.")
        return value

    def reseeded(model: nn.Module, rng: np.random.Generator) -> Tensor:
        # Dropout draws on one generator for all threads, so forward passes take turns. Backward passes do not.
        with _global_rng(), torch.random.fork_rng(devices=[device] * (device.type == "cuda")):
            torch.manual_seed(int(rng.integers(2**63)))
            return unguarded(model, rng)

    return reseeded if seeded else unguarded


def _global_rng() -> AbstractContextManager[object]:
    """Behind a function, so that a loss that is sent to a cluster does not take the lock along."""
    return _RNG_LOCKS.setdefault(os.getpid(), threading.RLock())


def alone(train: Train) -> Train:
    """For a model whose backward pass draws on the global generator too: whole turns wait for each other."""

    def waiting(turn: Turn) -> tuple[Votes, bytes]:
        with _global_rng():
            return train(turn)

    return waiting


def fingerprint(samples: list[Sample]) -> str:
    """Of a small seeded batch of each terminal: enough to notice a run that is resumed on other data."""
    digest = hashlib.sha256()

    def add(part: Any) -> None:
        if isinstance(part, Tensor):
            digest.update(raw(part.to_dense()))
        elif isinstance(part, Mapping | list | tuple):
            for inner in part.values() if isinstance(part, Mapping) else part:
                add(inner)
        elif isinstance(part, np.ndarray):
            add(part.tolist())
        elif isinstance(part, str | bytes | int | float):
            digest.update(repr(part).encode())

    with torch.random.fork_rng(devices=()):
        torch.manual_seed(0)
        for sample in samples:
            add(sample(np.random.default_rng(0), 8))
    return digest.hexdigest()
