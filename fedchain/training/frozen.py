"""What training leaves as it is, frozen weights and buffers, pinned bit for bit beside the weights."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from fedchain.errors import InputError
from fedchain.protocol.encoding import encode
from fedchain.training.parameters import trained_parameters

INDEX_FILE, VALUES_FILE = "constants.json", "constants.bin"


def frozen_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Every tensor of the state dict that is not trained, by name. A tied one appears once."""
    seen, found = {id(p) for p in trained_parameters(module).values()}, {}
    for name, tensor in sorted(module.state_dict(keep_vars=True).items()):
        if not isinstance(tensor, Tensor) or tensor.layout is not torch.strided:
            raise InputError(f"Cannot pin {name}, which is not a dense tensor. Keep it out of the state dict.")
        if id(tensor) not in seen:
            seen.add(id(tensor))
            found[name] = tensor
    return found


def raw(tensor: Tensor) -> bytes:
    return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()


def frozen_files(module: nn.Module) -> dict[str, bytes]:
    frozen = frozen_tensors(module)
    return {INDEX_FILE: _index(frozen), VALUES_FILE: b"".join(map(raw, frozen.values()))}


def load_frozen(module: nn.Module, files: Mapping[str, bytes]) -> None:
    frozen, values = frozen_tensors(module), bytearray(files.get(VALUES_FILE, b""))
    if files.get(INDEX_FILE) != _index(frozen) or len(values) != sum(t.nbytes for t in frozen.values()):
        raise InputError(
            f"This module's frozen weights and buffers are not those in the run's {INDEX_FILE}. "
            "Use the code that opened the run."
        )
    start = 0
    with torch.no_grad():
        for tensor in frozen.values():
            if tensor.numel():
                part = torch.frombuffer(values[start : start + tensor.nbytes], dtype=tensor.dtype)
                tensor.copy_(part.view(tensor.shape))
                start += tensor.nbytes


def _index(frozen: Mapping[str, Tensor]) -> bytes:
    return encode({name: {"dtype": str(t.dtype), "shape": tuple(t.shape)} for name, t in frozen.items()})
