"""Holding out each customer's last basket, and scoring a full ranking against it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from fedchain.errors import InputError
from fedchain.files import StrPath, write_private
from fedchain.recommender.arrays import Bags, Indices, Users
from fedchain.recommender.evaluation.output import require_evaluation_output
from fedchain.recommender.model.baskets import Baskets
from fedchain.recommender.model.ranking import Scorer, batches, top_of
from fedchain.tables import Interactions

_HEADINGS = ("NDCG", "HR", "Recall", "Coverage")


@dataclass(frozen=True)
class Metrics:
    """Means over customers, at the evaluation's k."""

    ndcg: float
    hit_rate: float
    recall: float
    coverage: float
    """The share of the catalogue that is in anyone's top k."""
    customers: int


@dataclass(frozen=True)
class Method:
    name: str
    new_items: Metrics
    """With what the customer already has left out of both the ranking and the held-out basket."""
    all_items: Metrics


@dataclass(frozen=True)
class Evaluation:
    k: int
    methods: list[Method]
    run: str | None = None
    model_hash: str | None = None
    """Of the method called "federated"."""
    notes: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> Method:
        return {method.name: method for method in self.methods}[name]

    def text(self) -> str:
        lines = []
        views = {"Items new to the customer": "new_items", "All items": "all_items"}
        for view, field in views.items():
            rows: dict[str, Metrics] = {method.name: getattr(method, field) for method in self.methods}
            heading = f"{view} ({max(row.customers for row in rows.values()):,} customers)"
            lines.append(f"{heading:48}" + "".join(f"{f'{name}@{self.k}':>13}" for name in _HEADINGS))
            for name, row in rows.items():
                figures = (row.ndcg, row.hit_rate, row.recall, row.coverage)
                lines.append(f"  {name:46}" + "".join(f"{figure:13.4f}" for figure in figures))
        return "\n".join([*lines, *self.notes])

    @classmethod
    def read(cls, path: StrPath) -> "Evaluation":
        try:
            return msgspec.json.decode(Path(path).read_bytes(), type=cls)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise InputError(f"Cannot read {path} ({error}). Give a file from `fedchain evaluate --output`.") from error

    def write(self, path: StrPath) -> None:
        """As JSON that only its owner can read. A file that exists is replaced only if it is an evaluation."""
        require_evaluation_output(Path(path))
        write_private(Path(path), msgspec.json.format(msgspec.json.encode(self)) + b"\n")


@dataclass(frozen=True)
class Holdout:
    past: Interactions
    """What is left to learn from. It has every customer."""
    user: Users
    item: Indices
    """With `user`, the distinct held-out pairs, by customer."""


@dataclass(frozen=True)
class Ranked:
    """The top k of some customers, and how each fared."""

    gains: NDArray[np.float64]
    """For each customer with anything to find: NDCG, hit and recall."""
    offered: Indices


def hold_out(rows: Interactions, seed: int = 0) -> Holdout:
    """The last basket of each customer with more than one. Without times, one item of each with more than one."""
    starts = np.flatnonzero(np.diff(rows.user, prepend=-1))
    sizes = np.diff(starts, append=len(rows.user))
    if rows.time is None:
        mark, chosen = rows.item.astype(np.int64), starts + np.random.default_rng(seed).integers(sizes)
    else:
        mark, chosen = rows.time, starts + sizes - 1
    held = (mark == np.repeat(mark[chosen], sizes)) & np.repeat(mark[starts] != mark[starts + sizes - 1], sizes)
    if not held.any():
        raise InputError("No customer has a second basket to hold out. Give more data, or check `Columns(time=)`.")
    user, item = np.divmod(np.unique(rows.user[held].astype(np.int64) << 32 | rows.item[held]), 1 << 32)
    return Holdout(only(rows, ~held), user.astype(np.int32), item)


def only(rows: Interactions, kept: NDArray[np.bool_]) -> Interactions:
    time = None if rows.time is None else rows.time[kept]
    terminal = None if rows.terminal is None else rows.terminal[kept]
    return replace(rows, user=rows.user[kept], item=rows.item[kept], time=time, terminal=terminal)


def rank(
    scorer: Scorer, holdout: Holdout, baskets: Baskets, traits: Bags | None, k: int, users: Users | None = None
) -> list[tuple[Ranked, Ranked]]:
    """On new items and on all, in batches of these held-out customers or of all. `baskets` are of the past."""
    users = np.unique(holdout.user) if users is None else users
    results = []
    for batch in batches(len(users), len(holdout.past.items)):
        some = users[batch]
        scores, bought = scorer(baskets, some, None if traits is None else traits.take(some.astype(np.int64)))
        pairs = np.isin(holdout.user, some)
        wanted = np.zeros(scores.shape, bool)
        wanted[some.searchsorted(holdout.user[pairs]), holdout.item[pairs]] = True
        top = top_of(scores, k)
        among_all = judge(top.items, wanted)
        wanted[bought.moment, bought.item] = False
        top = top_of(scores, k, without=bought)
        results.append((judge(top.items, wanted, top.scores > -np.inf), among_all))
    return results


def judge(top: Indices, wanted: NDArray[np.bool_], filled: NDArray[np.bool_] | bool = True) -> Ranked:
    """`wanted` marks, for each row of `top`, the items that it should hold."""
    counts = np.count_nonzero(wanted, axis=1)
    hits, judged = np.take_along_axis(wanted, top, 1), counts > 0
    discounts = 1 / np.log2(np.arange(top.shape[1]) + 2)
    hits, counts = hits[judged], counts[judged]
    ideal = discounts.cumsum()[np.minimum(counts, len(discounts)) - 1]
    gains = np.column_stack(((hits * discounts).sum(1) / ideal, hits.any(1), hits.sum(1) / counts))
    return Ranked(gains, np.unique(top[judged[:, None] & np.broadcast_to(filled, top.shape)]))


def summarise(name: str, results: Sequence[tuple[Ranked, Ranked]], items: int) -> Method:
    def metrics(parts: Sequence[Ranked]) -> Metrics:
        gains = np.concatenate([part.gains for part in parts])
        ndcg, hit_rate, recall = (gains.sum(0) / max(len(gains), 1)).tolist()
        offered = np.unique(np.concatenate([part.offered for part in parts]))
        return Metrics(ndcg, hit_rate, recall, len(offered) / items, len(gains))

    return Method(name, metrics([new for new, _ in results]), metrics([every for _, every in results]))
