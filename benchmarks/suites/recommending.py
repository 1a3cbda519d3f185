"""Recommending to many customers and to one."""

from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

import torch

import fedchain
from suites.figures import Bench, Figure, seconds_of


def trained_on(bench: Bench, customers: int, items: int) -> tuple[Path, Path]:
    """Orders, 20 for each customer, and a model. Speed does not depend on how well it is trained."""
    orders = bench.orders(20 * customers, customers, items)
    return orders, fedchain.train(
        orders, bench.folder / str(items), settings=fedchain.Settings(rounds=2, local_steps=1), home=bench.home
    ).model


def recommending(bench: Bench) -> Iterator[Figure]:
    orders, folder = trained_on(bench, 100_000, 50_000)
    model = fedchain.Recommender.load(folder, home=bench.home)
    known = model.bind(orders)
    customers, items = (torch.randn(rows, model.spec.config.dimensions) for rows in (100_000, 50_000))

    def bare(rows: int, batch: int) -> None:
        for part in customers[:rows].split(batch):  # type: ignore[no-untyped-call]
            (part @ items.T).topk(10)

    best = min((32, 64, 128, 256, 1024), key=lambda batch: seconds_of(partial(bare, 8192, batch)))
    theirs, ours = seconds_of(partial(bare, 100_000, best)), seconds_of(known.recommend)
    yield Figure(f"bare matrix product and top 10, in its best batches of {best}", theirs, "s")
    yield Figure("top 10 for 100,000 customers over 50,000 items", ours, "s")
    yield Figure("that over the bare product", ours / theirs, "times", at_most=1.5)

    orders, folder = trained_on(bench, 10_000, 10_000)
    model = fedchain.Recommender.load(folder, home=bench.home)
    known, turn = model.bind(orders), count()
    by_id = seconds_of(lambda: list(known.recommend(known.users[next(turn)])), 2000)
    posted = seconds_of(lambda: list(model.recommend_for(model.catalogue[next(turn) :][:20])), 2000)
    yield Figure("one customer by id, 10,000 items", 1e3 * by_id, "ms", at_most=1)
    yield Figure("one posted history of 20, 10,000 items", 1e3 * posted, "ms", at_most=1)
