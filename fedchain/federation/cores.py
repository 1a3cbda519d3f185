"""The machine's cores, and threads that use them."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch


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
