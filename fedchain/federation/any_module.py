"""Fitting a user's own module and loss to the federation, or saying by name why they do not fit."""

import copy
import hashlib
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedchain.errors import InputError
from fedchain.federation.batches import Sample, moved
from fedchain.federation.constants import constants_of, raw
from fedchain.federation.workbench import Loss, trained_parameters

BatchLoss = Callable[[Any, Any], Tensor]
"""From the module and a batch to one number."""

_GLOBAL_RNG = threading.Lock()


def require_trainable(module: nn.Module) -> None:
    parameters = trained_parameters(module)
    if not parameters:
        raise InputError("The module has no parameter that requires a gradient. Unfreeze at least one.")
    for name, parameter in parameters.items():
        if parameter.dtype is not torch.float32:
            raise InputError(f"{name} is {parameter.dtype}, and training needs float32. Call .float() on the module.")
    for name, layer in module.named_modules():
        if layer.training and getattr(layer, "track_running_stats", False):
            raise InputError(
                f"The layer {name or type(layer).__name__} ({type(layer).__name__}) keeps running statistics, which "
                "votes cannot carry. Use GroupNorm or LayerNorm, build it with track_running_stats=False, "
                "or call .eval() on it to freeze statistics that it already has."
            )


def local_loss(module: nn.Module, loss: BatchLoss, sample: Sample, batch_size: int, seeded: bool) -> Loss:
    """One terminal's loss. With `seeded`, torch's global generator is reseeded for each batch."""
    device = next(module.parameters()).device

    def unguarded(bench: nn.Module, rng: np.random.Generator) -> Tensor:
        before = {name: (buffer, buffer._version) for name, buffer in bench.named_buffers()}
        value = loss(bench, moved(sample(rng, batch_size), device))
        for name, buffer in bench.named_buffers():
            old, version = before.get(name, (None, 0))
            if (buffer is not old or buffer._version != version) and name in constants_of(bench):
                raise InputError(
                    f"Training changes the buffer {name}, and votes carry parameters only. Make it a parameter, "
                    "leave it alone in training, or register it with persistent=False."
                )
        if not (isinstance(value, Tensor) and value.numel() == 1 and value.requires_grad):
            raise InputError("The loss must return one number that depends on the module, such as a batch's mean.")
        return value

    def reseeded(bench: nn.Module, rng: np.random.Generator) -> Tensor:
        # Dropout draws on one generator for all threads, so forward passes take turns. Backward passes do not.
        with _global_rng(), torch.random.fork_rng(devices=[device] * (device.type == "cuda")):
            torch.manual_seed(int(rng.integers(2**63)))
            return unguarded(bench, rng)

    return reseeded if seeded else unguarded


def _global_rng() -> threading.Lock:
    """Behind a function, so that a loss that is sent to a cluster does not take the lock along."""
    return _GLOBAL_RNG


def try_out(module: nn.Module, loss: BatchLoss, sample: Sample, batch_size: int) -> bool:
    """Take one batch on a copy, so that a fault shows before a run is opened.

    Returns whether the loss draws on torch's global generator.
    """
    on_cpu = next(module.parameters()).device.type == "cpu"
    with torch.random.fork_rng(devices=()), torch.enable_grad():
        before = torch.get_rng_state()
        local_loss(module, loss, sample, batch_size, seeded=False)(copy.deepcopy(module), np.random.default_rng(0))
        return not on_cpu or not torch.equal(before, torch.get_rng_state())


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
