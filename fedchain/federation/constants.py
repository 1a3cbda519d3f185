"""What training leaves as it is, frozen weights and buffers, pinned bit for bit beside the weights."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from fedchain.errors import InputError
from fedchain.federation.workbench import trained_parameters
from fedchain.protocol.encoding import encode

INDEX_FILE, VALUES_FILE = "constants.json", "constants.bin"


def constants_of(module: nn.Module) -> dict[str, Tensor]:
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


def constant_files(module: nn.Module) -> dict[str, bytes]:
    constants = constants_of(module)
    return {INDEX_FILE: _index(constants), VALUES_FILE: b"".join(map(raw, constants.values()))}


def load_constants(module: nn.Module, files: Mapping[str, bytes]) -> None:
    constants, values = constants_of(module), bytearray(files.get(VALUES_FILE, b""))
    if files.get(INDEX_FILE) != _index(constants) or len(values) != sum(t.nbytes for t in constants.values()):
        raise InputError(
            f"This module's frozen weights and buffers are not those in the run's {INDEX_FILE}. "
            "Use the code that opened the run."
        )
    start = 0
    with torch.no_grad():
        for tensor in constants.values():
            if tensor.numel():
                part = torch.frombuffer(values[start : start + tensor.nbytes], dtype=tensor.dtype)
                tensor.copy_(part.view(tensor.shape))
                start += tensor.nbytes


def _index(constants: Mapping[str, Tensor]) -> bytes:
    return encode({name: {"dtype": str(t.dtype), "shape": tuple(t.shape)} for name, t in constants.items()})
