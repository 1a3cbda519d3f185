"""The cores and devices on which torch runs. Votes are integers, so an audit never needs the same ones."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from fedchain.errors import InputError


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def all_cores(workers: int | None = None) -> Iterator[ThreadPoolExecutor]:
    """Threads that each run torch on one core: splitting one sum over cores would change its rounding."""
    before = torch.get_num_threads()
    pool = ThreadPoolExecutor(workers or core_count(), initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(before)


@contextmanager
def one_core() -> Iterator[None]:
    """For arithmetic that gets pinned: splitting one sum over cores would change its rounding."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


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
