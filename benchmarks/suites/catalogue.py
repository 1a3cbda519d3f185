"""Large catalogues: what a local step costs, and a run over a million items."""

import time
from collections.abc import Iterator
from statistics import median

import numpy as np

from fedchain.recommender.model.baskets import Baskets
from fedchain.recommender.model.loss import LocalLoss
from fedchain.recommender.model.spec import Config, ModelSpec
from fedchain.training.hardware import one_core
from fedchain.training.optimiser import LazyAdam, Moments
from fedchain.training.parameters import LocalModel, weights_of
from suites.figures import Bench, Figure

ROWS, CUSTOMERS, BATCH = 1_000_000, 20_000, 1024
SIZES = 10_000, 1_000_000


def catalogue(bench: Bench) -> Iterator[Figure]:
    with one_core():
        steps, times = [_steps(items) for items in SIZES], [list[float]() for _ in SIZES]
        for _ in range(200):  # The sizes take turns, so that a slow spell of the machine falls on both.
            for step, found in zip(steps, times, strict=True):
                found.append(next(step))
    del steps
    for items, found in zip(SIZES, times, strict=True):
        yield Figure(f"a local step of {BATCH} examples over {items:,} items", 1e3 * median(found), "ms")
    yield Figure("the second over the first", median(times[1]) / median(times[0]), "times", at_most=1.5)

    orders = bench.orders(3 * ROWS, 3 * CUSTOMERS, SIZES[1])
    ran = bench.fedchain("train", orders, "--out", "out", "--terminals", 3, "--rounds", 10, watch_memory=True)
    yield Figure(f"3 terminals, 10 rounds, {3 * ROWS:,} rows and {SIZES[1]:,} items", ran.seconds, "s")
    yield Figure("its peak memory", ran.gigabytes, "GB", at_most=12)


def _steps(items: int) -> Iterator[float]:
    """The seconds of one step after another, on generated rows whose popularity falls with the root of the rank."""
    rng = np.random.default_rng(0)
    config = Config(
        model="history-encoder", dimensions=64, trait_buckets=0, ordered=True, dropout=20, typical=20, heads=1
    )
    spec, bought = ModelSpec([""] * items, config), (rng.random(ROWS) ** 2 * items).astype(np.int32)
    baskets = Baskets((np.arange(ROWS) * CUSTOMERS // ROWS).astype(np.int32), bought, np.arange(ROWS))
    model, loss = LocalModel(network := spec.network()), LocalLoss(spec, baskets, None, BATCH)
    model.load(weights_of(network))
    optimiser = LazyAdam(model.tensors, Moments())
    while True:
        began = time.perf_counter()
        optimiser.step(model.gradient(loss, rng), 0.01)
        yield time.perf_counter() - began
