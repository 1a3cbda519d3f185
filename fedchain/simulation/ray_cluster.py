"""Spreading the terminals' local training over a Ray cluster. Masks, signatures and records stay in this process."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from fedchain.errors import FedchainError, InputError, Unavailable
from fedchain.federation.terminal import Train, Turn
from fedchain.protocol.votes import Votes
from fedchain.protocol.weights import Weights

try:
    import ray
except ImportError as error:
    raise InputError('Ray is not installed. Install fedchain with its extra: pip install ".[ray]".') from error


class _Worker:
    """Holds some terminals' rows. It keeps no state between turns, so Ray may restart it."""

    def __init__(self, trainers: dict[int, Train]) -> None:
        torch.set_num_threads(1)
        self._trainers = trainers

    def train(self, terminal: int, turn: Turn, weights: Weights) -> tuple[Votes, bytes]:
        return self._trainers[terminal](replace(turn, weights=weights))


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Join a running cluster. None is ever started here: Ray's ports are open to the network."""
    if ray.is_initialized():
        yield
        return
    try:
        if address in ("", "local"):
            raise ConnectionError("fedchain does not start a cluster")
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"No Ray cluster answers at `ray={address}`. Start one with `ray start --head`.") from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def spread(trainers: Sequence[Train], gpu: bool) -> Iterator[tuple[list[Train], int]]:
    """The same trainers, each running on one of the cluster's workers, and the number of workers."""
    ray.util.register_serializer(threading.local, serializer=lambda _: None, deserializer=lambda _: threading.local())
    count = min(len(trainers), int(ray.cluster_resources().get("GPU" if gpu else "CPU", 0)))
    if not count:
        raise InputError(f"The Ray cluster has no {'GPU' if gpu else 'CPU'}. Add a node that has one.")
    # No CPU is reserved, so a busy cluster slows the run instead of hanging it.
    actor: Any = ray.remote(
        num_cpus=0, num_gpus=int(gpu), max_restarts=3, max_task_retries=3, scheduling_strategy="SPREAD"
    )(_Worker)
    workers = [actor.remote({i: trainers[i] for i in range(first, len(trainers), count)}) for first in range(count)]
    lock, sent = threading.Lock(), dict[int, Any]()

    def train(terminal: int, turn: Turn) -> tuple[Votes, bytes]:
        with lock:
            if turn.round not in sent:
                sent.clear()
                sent[turn.round] = ray.put(turn.weights)
        try:
            bare = replace(turn, weights=turn.weights[:0], report=None)
            result: tuple[Votes, bytes] = ray.get(
                workers[terminal % count].train.remote(terminal, bare, sent[turn.round])
            )
        except ray.exceptions.RayTaskError as error:
            raise (error.cause if isinstance(error.cause, FedchainError) else error) from None
        except ray.exceptions.RayError as error:
            raise Unavailable(f"A Ray worker is lost ({type(error).__name__}).", "Check the cluster.") from error
        if turn.report:
            turn.report(1.0)
        return result

    try:
        yield [partial(train, terminal) for terminal in range(len(trainers))], count
    finally:
        for worker in workers:
            ray.kill(worker)
