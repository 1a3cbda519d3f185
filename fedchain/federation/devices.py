"""Where local training runs. Votes are integers, so an audit never needs the same device."""

import torch

from fedchain.errors import InputError


def usable_device(name: str, widest: torch.dtype = torch.float32) -> torch.device:
    try:
        device = torch.device(name)
        torch.ones(1, dtype=widest, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0][:120]
        raise InputError(
            f"Cannot train on `device={name!r}` ({cause}). Use cpu, or a torch built for that device."
        ) from error
    return device
