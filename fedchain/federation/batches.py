"""Seeded batches from whatever holds a terminal's data."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    TensorDataset,
    default_collate,
)

from fedchain.errors import InputError

Sample = Callable[[np.random.Generator, int], Any]
"""Draws a batch of about this size."""

Data = Sample | Dataset[Any] | DataLoader[Any] | tuple[Any, ...]
"""A function that draws batches, a map-style dataset or its loader, or tensors with a row for each example."""


def sampler(data: Data, name: str) -> Sample:
    """Draws without repeats inside a batch. A terminal with fewer examples than a batch gives them all."""
    if callable(data):
        return data
    examples: Any = data
    collate = default_collate
    if isinstance(data, DataLoader):
        if type(data.sampler) not in (SequentialSampler, RandomSampler) or data.batch_size is None:
            raise InputError(f"The loader of {name} has a sampler of its own, which would be ignored. Give a Subset.")
        examples, collate = data.dataset, data.collate_fn
    if isinstance(examples, list) and examples and isinstance(examples[0], torch.Tensor | np.ndarray):
        raise InputError(f"The data of {name} is a list of arrays. Give a tuple of them, with a row for each example.")
    if isinstance(examples, tuple):
        if len({len(column) for column in examples}) != 1:
            raise InputError(f"The tensors of {name} differ in length. Give each one row for each example.")
        examples = TensorDataset(*map(torch.as_tensor, examples))
    if isinstance(examples, IterableDataset) or not hasattr(examples, "__len__") or not len(examples):
        raise InputError(
            f"The data of {name} is empty or has no length. Give a map-style Dataset, a tuple of tensors, "
            "or a function (rng, size) that returns a batch."
        )

    def sample(rng: np.random.Generator, size: int) -> Any:
        rows = rng.choice(len(examples), min(size, len(examples)), replace=False)
        if type(examples) is TensorDataset and collate is default_collate:
            return [tensor[rows] for tensor in examples.tensors]
        return collate([examples[row] for row in rows.tolist()])

    return sample


def moved(batch: Any, device: torch.device) -> Any:
    """The batch on the module's device."""
    if device.type == "cpu":
        return batch
    return batch.to(device) if hasattr(batch, "to") else tree_map_only(torch.Tensor, lambda t: t.to(device), batch)
