"""Customers' attributes, hashed into fixed buckets so that no vocabulary leaves a terminal."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedchain.recommender.arrays import Bags
from fedchain.recommender.content.attributes import picture_files, token_rows
from fedchain.recommender.content.pictures import describe_file
from fedchain.recommender.content.tokens import key
from fedchain.tables import Attributes
from fedchain.tables.cells import clean_text


def traits_of(table: Attributes, users: Sequence[str]) -> Bags:
    """A row for each of `users`, which is empty for one that the table lacks."""
    rows = list(token_rows(table))
    for row, path in picture_files(table):
        if (described := describe_file(path)) is not None:
            rows[row] |= {key(f"picture {i}"): value for i, value in enumerate(described.tolist())}
    position = {user: row for row, user in enumerate(table.ids)}
    return _normalised(Bags.of(rows)).take(np.array([position.get(user, -1) for user in users], np.int64))


def posted_traits(attributes: Mapping[str, object]) -> Bags:
    """One customer's row. These may come from a stranger, so no cell is ever opened as a file."""
    cells = {name: [None if value is None else clean_text(str(value))] for name, value in sorted(attributes.items())}
    return _normalised(Bags.of(token_rows(Attributes([""], cells, None))))


def _normalised(bags: Bags) -> Bags:
    row = bags.row
    length = np.sqrt(np.bincount(row, bags.weights**2, len(bags)))
    return replace(bags, weights=(bags.weights / length[row]).astype(np.float32))
