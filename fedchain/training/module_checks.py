"""Whether a user's own module and loss fit the federation, and if not, by name why. All before a run is opened."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from fedchain.errors import InputError
from fedchain.training.frozen import frozen_tensors, raw
from fedchain.training.parameters import Loss, copy_of, trained_parameters

Randomness = Literal["none", "forward", "both"]
"""The passes that draw on torch's global generator."""

_RECOMPUTES = "fedchain: the backward pass recomputes"


def require_trainable(module: nn.Module) -> None:
    for name, tensor in module.state_dict(keep_vars=True).items():
        if nn.parameter.is_lazy(tensor):
            raise InputError(f"{name} is lazy, and has no shape yet. Run one batch through the module first.")
    parameters = trained_parameters(module)
    if not parameters:
        raise InputError("The module has no parameter that requires a gradient. Unfreeze at least one.")
    for name, parameter in parameters.items():
        if parameter.dtype is not torch.float32:
            raise InputError(f"{name} is {parameter.dtype}, and training needs float32. Call .float() on the module.")
        if parameter._backward_hooks:
            raise InputError(
                f"{name} has a gradient hook, which the terminals' copies would lack. Register it on an activation "
                "in `forward`, or mask the weight there."
            )
    for name, layer in module.named_modules():
        if layer.training and getattr(layer, "track_running_stats", False):
            raise InputError(
                f"The layer {name or type(layer).__name__} ({type(layer).__name__}) keeps running statistics, which "
                "votes cannot carry. Use GroupNorm or LayerNorm, build it with track_running_stats=False, "
                "or call .eval() on it to freeze statistics that it already has."
            )


def changed_buffer(name: str) -> InputError:
    remedy = "Make it a parameter, or leave it alone in training. A mere cache can have persistent=False."
    if name.endswith(("._u", "._v", "weight_u", "weight_v")):
        remedy = "If it is that of spectral_norm, use torch.nn.utils.parametrizations.weight_norm instead."
    return InputError(f"Training changes the buffer {name}, and votes carry parameters only. {remedy}")


def try_out(own: nn.Module, loss: Loss, original: nn.Module) -> Randomness:
    """Take one gradient on a copy of `own`, which is itself a copy of the user's `original`."""
    trial = copy_of(own)

    def forward() -> Tensor:
        return loss(trial, np.random.default_rng(0))

    with torch.random.fork_rng(devices=()), torch.enable_grad():
        generator = torch.get_rng_state()
        _require_gradients(forward(), trial, original)
        _require_same_buffers(own, trial)
        if next(own.parameters()).device.type == "cpu" and torch.equal(generator, torch.get_rng_state()):
            return "none"
        return "both" if _recomputes(forward) else "forward"


def _require_gradients(value: Tensor, trial: nn.Module, original: nn.Module) -> None:
    outer = trained_parameters(original)
    gradients = torch.autograd.grad(value, [*outer.values(), *trained_parameters(trial).values()], allow_unused=True)
    for name, gradient in zip(outer, gradients, strict=False):
        if gradient is not None:
            raise InputError(
                f"The loss reaches {name} of the module that you gave, and terminals train copies. Use the loss's "
                "first argument, and in the module, methods instead of lambdas that hold `self`."
            )
    if all(gradient is None for gradient in gradients):
        raise InputError("The loss depends on no parameter of its first argument. Compute it from that module.")


def _require_same_buffers(before: nn.Module, after: nn.Module) -> None:
    """By value: a change through `.data` leaves no other trace."""
    old = frozen_tensors(before)
    for name, tensor in frozen_tensors(after).items():
        if not isinstance(tensor, nn.Parameter) and (name not in old or raw(tensor) != raw(old[name])):
            raise changed_buffer(name)


def _recomputes(forward: Callable[[], Tensor]) -> bool:
    """Activation checkpoints run their part of the forward pass again, dropout and all."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks(_RECOMPUTES):
            forward()
    except RuntimeError as error:
        if _RECOMPUTES not in str(error):
            raise
        return True
    return False
