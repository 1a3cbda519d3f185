"""Seeded batches from whatever holds a terminal's data."""

from collections.abc import Callable, Mapping, Sized
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, default_collate

from fedchain.errors import InputError

Sample = Callable[[np.random.Generator, int], Any]
"""Draws a batch of about this size."""

Data = Sample | Dataset[Any] | DataLoader[Any] | tuple[Any, ...]
"""A function that draws batches, a map-style dataset or its loader, or tensors with a row for each example."""


def sampler(data: Data, name: str) -> Sample:
    """Draws without repeats inside a batch. A terminal with fewer examples than a batch gives them all."""
    if callable(data):
        return data
    collate = data.collate_fn if isinstance(data, DataLoader) else default_collate
    examples = data.dataset if isinstance(data, DataLoader) else data
    if isinstance(examples, tuple):
        if len({len(column) for column in examples}) != 1:
            raise InputError(f"The tensors of {name} differ in length. Give each one row for each example.")
        examples = TensorDataset(*map(torch.as_tensor, examples))
    if isinstance(examples, IterableDataset) or not isinstance(examples, Sized) or not len(examples):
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
    if isinstance(batch, Mapping):
        return {key: moved(value, device) for key, value in batch.items()}
    if isinstance(batch, list | tuple):
        return [moved(part, device) for part in batch]
    return batch.to(device) if hasattr(batch, "to") else batch
