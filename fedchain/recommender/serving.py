"""A recommender built from verified parameters."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from fedchain.errors import InputError
from fedchain.federation.workbench import load_weights
from fedchain.files import StrPath
from fedchain.protocol.run import RunRef
from fedchain.provenance.verify import VerifiedModel, load_verified
from fedchain.recommender.baskets import Baskets
from fedchain.recommender.design import Design
from fedchain.storage.home import Home
from fedchain.storage.nodes import Access
from fedchain.tables import Columns, Source, clean_id, read_interactions

_CUSTOMERS_AT_ONCE = 1024


@dataclass(frozen=True)
class Recommendation:
    user: str
    item: str
    rank: int
    score: float


class Recommender:
    def __init__(self, model: VerifiedModel) -> None:
        self.verification = model.judgement
        design = Design.read(model.files)
        self.catalogue = design.catalogue
        self._network = design.network()
        load_weights(self._network, model.run.manifest.tensors, model.weights)

    @classmethod
    def load(
        cls,
        model: StrPath,
        *,
        run: str | None = None,
        home: StrPath | None = None,
        rpc: str | None = None,
        confirmations: int | None = None,
    ) -> "Recommender":
        """Verify a model folder against the chain, and build from the bytes that were verified.

        Raises `Broken` or `CannotTell` unless every check holds.
        """
        access = Access(Home(home), rpc, confirmations)
        return cls(load_verified(Path(model), access, None if run is None else RunRef.parse(run)))

    def recommend(
        self,
        history: Source,
        users: Iterable[object] | None = None,
        *,
        k: int = 10,
        new_only: bool = False,
        columns: Columns | None = None,
    ) -> list[Recommendation]:
        """The top `k` items for these customers, or for every customer in `history`."""
        if k < 1:
            raise InputError(f"-k must be at least 1, not {k}.")
        rows = read_interactions(history, columns or Columns(), catalogue=self.catalogue)
        baskets = Baskets(rows.user, rows.item, rows.time)
        names = rows.users if users is None else [clean_id(user) for user in users]
        position = {name: index for index, name in enumerate(rows.users)}
        found = []
        for start in range(0, len(names), _CUSTOMERS_AT_ONCE):
            batch = names[start : start + _CUSTOMERS_AT_ONCE]
            indices = np.array([position.get(name, -1) for name in batch])
            with torch.inference_mode():
                scores = self._network(baskets.histories(indices))
                if new_only:
                    scores[baskets.purchases(indices)] = -torch.inf
                top = scores.topk(min(k, len(self.catalogue)))
            for name, items, values in zip(batch, top.indices.tolist(), top.values.tolist(), strict=True):
                ranked = enumerate(zip(items, values, strict=True), 1)
                found += [Recommendation(name, self.catalogue[i], rank, v) for rank, (i, v) in ranked if v > -np.inf]
        return found
