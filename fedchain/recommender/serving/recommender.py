"""A recommender built from verified parameters. Nothing in it changes once built, so threads may share it."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Unpack

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedchain.context import Context, Options
from fedchain.errors import InputError
from fedchain.files import StrPath
from fedchain.progress import notices
from fedchain.protocol.run import RunRef
from fedchain.provenance.verify import VerifiedModel, load_verified
from fedchain.recommender.arrays import Bags, Indices, Users
from fedchain.recommender.content.attributes import titles
from fedchain.recommender.content.features import Encoders
from fedchain.recommender.content.traits import posted_traits, traits_of
from fedchain.recommender.model import cold_start
from fedchain.recommender.model.baskets import Baskets
from fedchain.recommender.model.ranking import Ranker, Top, batches, top_of
from fedchain.recommender.model.spec import rebuild
from fedchain.recommender.reading import read_customers, read_own_items
from fedchain.recommender.serving.results import Assortment, Recommendations
from fedchain.tables import Columns, Source, clean_id, read_interactions
from fedchain.tables.interactions import respelled

Ids = Iterable[object]
"""Text or numbers. One id may stand for a list of one."""


class Recommender:
    """`allow` lists the only items to offer, `deny` those never to offer, and `new_only` leaves out repeats.

    A list of which the model knows no id is refused, except by `recommend_for`, whose lists are one visitor's.
    """

    def __init__(self, model: VerifiedModel) -> None:
        self.verification, self.run = model.judgement, model.run
        self.spec, self.network = rebuild(model)
        self.catalogue = self.spec.catalogue
        self.titles: dict[str, str] = {}
        """By id, for the items that have one."""
        self._stock(self.catalogue, dict(zip(self.catalogue, self.spec.titles or (), strict=False)), None)

    @classmethod
    def load(cls, model: StrPath, *, run: str | None = None, **options: Unpack[Options]) -> "Recommender":
        """Verify a model folder against the chain, and build from the bytes that were verified.

        `model` and `run` are as for `verify`. Raises `Broken` or `CannotTell` unless every check holds.
        """
        return cls(load_verified(Path(model), Context(**options), RunRef.named(run)))

    def __contains__(self, item: object) -> bool:
        return clean_id(item) in self._position

    @property
    def items(self) -> Iterable[str]:
        """The catalogue, and then any new items."""
        return self._ids

    def reading(self, columns: Columns) -> Columns:
        """A model that was trained without times reads histories without them."""
        return columns if self.spec.config.ordered else replace(columns, time="none")

    def with_new_items(
        self, items: Source, *, columns: Columns | None = None, encoders: Encoders | None = None
    ) -> "Recommender":
        """A recommender that also offers this table's unknown items, from their content and marked as not covered."""
        if (content := self.spec.content) is None:
            raise InputError("This model has no item features to place new items by. Train one with `items=`.")
        table = read_own_items(items, columns or Columns())
        rows = [row for row, item in enumerate(table.ids) if item not in self._position]
        cells = {name: [column[row] for row in rows] for name, column in table.columns.items()}
        new = replace(table, ids=[table.ids[row] for row in rows], columns=cells)
        features = content.describing(new, encoders or Encoders()).matrix()
        blank = len(rows) - np.count_nonzero(features.any(1))
        notices.info(
            "New items, which the chain does not cover: %d, of which %d have no known content.", len(rows), blank
        )
        known, added = self._ranker.table[: len(self.catalogue)], self._ranker.table[len(self.catalogue) :]
        more = torch.cat((added, cold_start.estimate(known, content.matrix(), features)))
        grown = copy.copy(self)
        grown._stock([*self._ids, *new.ids], self.titles | titles(new), more)
        return grown

    def bind(
        self, history: Source | None, *, customers: Source | None = None, columns: Columns | None = None
    ) -> "Customers":
        """Read purchases and attributes once, to serve those customers by id."""
        return Customers(self, history, customers, columns or Columns())

    def recommend(
        self,
        history: Source | None,
        users: Ids | None = None,
        *,
        k: int = 10,
        new_only: bool = False,
        allow: Ids | None = None,
        deny: Ids | None = None,
        customers: Source | None = None,
        columns: Columns | None = None,
    ) -> Recommendations:
        """The top `k` items for these customers, or for everyone in `history` and `customers`."""
        require_positive(k)
        known = self.bind(history, customers=customers, columns=columns)
        return known.recommend(users, k=k, new_only=new_only, allow=allow, deny=deny)

    def recommend_for(
        self,
        history: Iterable[object],
        attributes: Mapping[str, object] | None = None,
        *,
        k: int = 10,
        new_only: bool = False,
        allow: Ids | None = None,
        deny: Ids | None = None,
    ) -> Recommendations:
        """The top `k` items after one history, oldest first. Each entry is an item id, or a basket of them."""
        position, ordered = self._position, self.spec.config.ordered
        bought = sorted(
            {
                (time * ordered, position[item])
                for time, basket in enumerate(_each(history))
                for item in map(clean_id, _each(basket))
                if item in position
            }
        )
        time, item = np.array(bought, np.int64).reshape(-1, 2).T
        baskets = Baskets(np.zeros(len(item), np.int32), item.astype(np.int32), time)
        traits = posted_traits(attributes) if attributes else None
        return self._rank([""], baskets, np.zeros(1, np.int32), traits, k, new_only, self._barred(allow, deny))

    def similar(
        self, items: Ids | None = None, *, k: int = 10, allow: Ids | None = None, deny: Ids | None = None
    ) -> Recommendations:
        """The `k` items nearest to each of these, or to every item, by cosine. An unknown one gets no rows."""
        require_positive(k)
        asked = self._ids if items is None else [item for item in map(clean_id, _each(items)) if item in self._position]
        rows, barred, tops = self._rows(asked), self._checked_barred(allow, deny), []
        for batch in batches(len(rows), len(self._ids)):
            scores = self._directions[rows[batch]] @ self._directions.T
            scores[np.arange(len(scores)), rows[batch]] = -torch.inf
            tops.append(top_of(scores, k, barred=barred))
        return Recommendations(asked, _joined(tops), self._assortment, heading="like")

    def _stock(self, ids: list[str], named: dict[str, str], more: Tensor | None) -> None:
        self._ranker = Ranker(self.network, more)
        self.titles = {item: title for item, title in named.items() if title}
        self._ids, self._position = tuple(ids), {item: row for row, item in enumerate(ids)}
        self._position |= {clean: self._position[item] for clean, item in respelled(ids).items()}
        labels = np.array([named.get(item, "") for item in ids], object)
        self._assortment = Assortment(np.array(ids, object), labels, len(self.catalogue), bool(self.titles))
        # What all items share says only that they are items.
        self._directions = functional.normalize(
            self._ranker.vectors - self._ranker.vectors[: len(self.catalogue)].mean(0)
        )

    def _rows(self, items: Ids) -> Indices:
        """The row of each item, or -1."""
        return np.array([self._position.get(clean_id(item), -1) for item in _each(items)], np.int64)

    def _checked_barred(self, allow: Ids | None, deny: Ids | None) -> Indices | None:
        lists = {name: list(_each(ids)) for name, ids in (("allow", allow), ("deny", deny)) if ids is not None}
        for name, ids in lists.items():
            unknown = [clean_id(item) for item in ids if item not in self]
            if ids and len(unknown) == len(ids):
                raise InputError(
                    f"The model knows none of the {len(ids):,} ids in `{name}=`, such as {unknown[0]!r}. Its own look "
                    f"like {self._ids[0]!r}: check the list's column, and that no leading zeros were lost."
                )
            if unknown:
                counted = f"{len(unknown):,} of {len(ids):,}"
                notices.info("Unknown ids in `%s=`: %s, such as %r.", name, counted, unknown[0])
        return self._barred(lists.get("allow"), lists.get("deny"))

    def _barred(self, allow: Ids | None, deny: Ids | None) -> Indices | None:
        if allow is None and deny is None:
            return None
        barred = np.full(len(self._ids) + 1, allow is not None)  # Unknown ids fall in the last place.
        barred[self._rows(() if allow is None else allow)] = False
        barred[self._rows(() if deny is None else deny)] = True
        return np.flatnonzero(barred[:-1])

    def _rank(
        self,
        names: Sequence[str],
        baskets: Baskets,
        users: Users,
        traits: Bags | None,
        k: int,
        new_only: bool,
        barred: Indices | None,
    ) -> Recommendations:
        require_positive(k)
        tops = []
        for batch in batches(len(users), len(self._ids)):
            own = None if traits is None else traits.take(users[batch].astype(np.int64))
            scores, bought = self._ranker(baskets, users[batch], own)
            tops.append(top_of(scores, k, without=bought if new_only else None, barred=barred))
        return Recommendations(names, _joined(tops), self._assortment)


class Customers:
    """A shop's purchases and attributes, bound to a recommender."""

    def __init__(self, model: Recommender, history: Source | None, customers: Source | None, columns: Columns) -> None:
        if history is None and customers is None:
            raise InputError("There is nobody to recommend to. Give `history=`, `customers=` or both.")
        if customers is not None and not model.spec.config.trait_buckets:
            raise InputError("This model takes no customer attributes. Leave out `customers=`, or train with them.")
        self._model = model
        columns = model.reading(columns)
        rows = None if history is None else read_interactions(history, replace(columns, terminal=None))
        table = None if customers is None else read_customers(customers, columns)
        self.users = list(dict.fromkeys([*(rows.users if rows else ()), *(table.ids if table else ())]))
        self._traits = None if table is None else traits_of(table, self.users)
        if rows is None:
            self._baskets = Baskets(np.zeros(0, np.int32), np.zeros(0, np.int32), None)
            return
        item = model._rows(rows.items).astype(np.int32)[rows.item]
        known = item >= 0
        notices.info("%s", rows.summary.text())
        if not known.all():
            notices.info("Left out %s purchases of items that the model does not know.", f"{(~known).sum():,}")
        self._baskets = Baskets(rows.user[known], item[known], None if rows.time is None else rows.time[known])

    def __contains__(self, user: object) -> bool:
        return clean_id(user) in self._position

    def recommend(
        self,
        users: Ids | None = None,
        *,
        k: int = 10,
        new_only: bool = False,
        allow: Ids | None = None,
        deny: Ids | None = None,
    ) -> Recommendations:
        """The top `k` items for these customers, or for all. A stranger gets what suits someone with no history."""
        if users is None:
            names, numbers = self.users, np.arange(len(self.users), dtype=np.int32)
        else:
            names = [clean_id(user) for user in _each(users)]
            numbers = np.array([self._position.get(name, -1) for name in names], np.int32)
        barred = self._model._checked_barred(allow, deny)
        return self._model._rank(names, self._baskets, numbers, self._traits, k, new_only, barred)

    @cached_property
    def _position(self) -> dict[str, int]:
        return {user: number for number, user in enumerate(self.users)}


def _each(ids: object) -> Iterable[object]:
    return (ids,) if isinstance(ids, str) or not isinstance(ids, Iterable) else ids


def _joined(tops: list[Top]) -> Top:
    if not tops:
        return Top(np.zeros((0, 0), np.int64), np.zeros((0, 0), np.float32))
    return Top(np.concatenate([top.items for top in tops]), np.concatenate([top.scores for top in tops]))


def require_positive(k: int) -> None:
    if k < 1:
        raise InputError(f"`k=` must be at least 1, not {k}.")
