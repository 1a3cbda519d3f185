"""Tables with a row per id: attributes of items or customers, lists of ids, and maps of codes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedchain.errors import InputError
from fedchain.tables.cells import clean_text
from fedchain.tables.columns import (
    ANY_ID,
    ITEM,
    QUANTITY,
    TIME,
    USER,
    Columns,
    among,
    expected,
    find_column,
    spelled,
)
from fedchain.tables.sources import Source, open_table, path_of
from fedchain.tables.table import Coded, Table

Kind = Literal["item", "user"]

_SPELLINGS = {"item": (ITEM[0], *ANY_ID, *ITEM[1:]), "user": (USER[0], *ANY_ID, *USER[1:])}
_USUAL_ATTRIBUTES = "title|name|description|category|brand|price|image|age|gender|country|city"
_ABOUT_PRODUCTS = f"{ITEM[2]}|(item|product|商品)?(title|description|category|brand|genres?|image|描述|类别|品牌)"
_ID_FLAGS = {"item": "`Columns(items_id=)`", "user": "`Columns(customers_id=)`"}


@dataclass(frozen=True)
class Attributes:
    ids: list[str]
    """Distinct, sorted by code point."""
    columns: dict[str, list[str | None]]
    """Aligned with `ids`, sorted by name. A column without a header is named by its position."""
    folder: Path | None
    """Where relative picture paths start; None for a table that is no file."""
    notes: list[str] = field(default_factory=list)
    """A sentence for people on each thing that was left out or had to be settled."""


def read_attributes(
    source: Source,
    *,
    kind: Kind,
    id_column: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    orders: bool = False,
) -> Attributes:
    """Read a table of items or customers. An id on several rows gets its commonest values.

    A table whose ids repeat is taken for order lines, and `orders` says so of any other.
    """
    pattern = expected((*ITEM, *USER, *ANY_ID, _USUAL_ATTRIBUTES), [id_column])
    with open_table(source, pattern, Columns(encoding=encoding, sheet=sheet)) as table:
        key = _id_column(table, kind, id_column, f"name it with {_ID_FLAGS[kind]}")
        table.load({f"c{index}": index for index in range(len(table.names))})
        ids = _load_ids(table, key)
        columns, notes = _describe(table, kind, key, ids, orders)
    if not any(table.names):
        notes.append(f"Found no header, so the first row is data and column {key + 1} holds the ids.")
    path = path_of(source)
    return Attributes(ids.values, dict(sorted(columns.items())), path and path.absolute().parent, notes)


def read_ids(source: Source, *, kind: Kind, encoding: str | None = None) -> list[str]:
    """The sorted distinct ids of a list, with or without a header."""
    with open_table(source, expected(_SPELLINGS[kind], []), Columns(encoding=encoding)) as table:
        key = _id_column(table, kind, None, f"head it {kind}_id, or keep that column alone")
        table.load({f"c{key}": key})
        return _load_ids(table, key).values


def read_item_map(source: Source, *, encoding: str | None = None) -> dict[str, str]:
    """A shop's own product codes, in the first column, with their catalogue ids, in the second."""
    pattern = expected((*_SPELLINGS["item"], "from|to|old|new"), [])
    with open_table(source, pattern, Columns(encoding=encoding)) as table:
        table.load({f"c{index}": index for index in range(len(table.names))})
        further = (table.ids(f"c{index}", index).values for index in range(2, len(table.names)))
        if len(table.names) < 2 or any(further):
            raise InputError("an item map has two columns; give your own code, then the catalogue's id")
        own, shared = _load_ids(table, 0), _load_ids(table, 1)
        halves = (own.codes < 0) != (shared.codes < 0)
        if halves.any():
            raise InputError(f"data row {halves.argmax() + 1} has only one code; complete or remove it")
        targets, conflicting = _commonest(own, shared)
        if len(conflicting):
            raise InputError(f"{own.values[conflicting[0]]!r} maps to several catalogue ids; keep one")
        return dict(zip(own.values, map(str, targets), strict=True))


def _id_column(table: Table, kind: Kind, choice: str | None, remedy: str) -> int:
    column = find_column(table.names, choice, _SPELLINGS[kind], _ID_FLAGS[kind])
    if column is None and any(table.names[1:]):
        raise InputError(f"found no column of {kind} ids {among(table.names)}; {remedy}")
    return column or 0


def _load_ids(table: Table, column: int) -> Coded:
    ids = table.ids(f"c{column}", column)
    if not ids.values:
        raise InputError(f"column {table.label(column)!r} holds no ids; fill it in")
    return ids


def _describe(
    table: Table, kind: Kind, key: int, ids: Coded, orders: bool
) -> tuple[dict[str, list[str | None]], list[str]]:
    """The columns that describe the ids, and the notes on them."""
    other = USER if kind == "item" else ITEM
    headed = any(spelled(name, "|".join(other)) for i, name in enumerate(table.names) if i != key)
    orders |= int(np.count_nonzero(ids.codes >= 0)) / len(ids.values) > (1 if headed else 1.2)
    # An item's attributes are published with the model, and a column about customers may have any header. So
    # order lines give an item only the columns that are known to be about products.
    foreign = "|".join(other + TIME + QUANTITY if orders else USER * (kind == "item"))
    columns, skipped, conflicts = {}, [], []
    nameless = np.zeros(len(ids.codes), bool)
    for index, name in enumerate(table.names):
        if index == key:
            continue
        raw = table.coded(f"c{index}")
        if not any(map(clean_text, raw.values)):
            continue
        label = table.label(index) if table.names.count(name) == 1 else f"{name} {index + 1}".strip()
        if (name and spelled(name, foreign)) or (orders and kind == "item" and not spelled(name, _ABOUT_PRODUCTS)):
            skipped.append(repr(label))  # before cleaning: such a column may have a value of its own in every row
            continue
        cells = raw.renamed([clean_text(value) for value in raw.values])
        nameless |= (ids.codes < 0) & (cells.codes >= 0)
        values, conflicting = _commonest(ids, cells)
        if orders and kind == "user" and 2 * len(conflicting) > len(ids.values):
            skipped.append(repr(label))
            continue
        columns[label] = values
        if len(conflicting):
            conflicts.append(f"{label!r} ({len(conflicting):,}, such as {ids.values[conflicting[0]]!r})")
    notes = {
        f"Left out rows without an id: {nameless.sum():,}.": nameless.any(),
        f"Left out columns that may describe orders: {', '.join(skipped)}.": skipped,
        f"Repeated ids disagree on {', '.join(conflicts)}; each got its commonest value.": conflicts,
    }
    return columns, [note for note, applies in notes.items() if applies]


def _commonest(ids: Coded, cells: Coded) -> tuple[list[str | None], NDArray[np.int64]]:
    """Each id's commonest value (of equals, the first by code point), and the ids that have several."""
    filled = (ids.codes >= 0) & (cells.codes >= 0)
    width = len(cells.values)
    pairs, counts = np.unique(ids.codes[filled] * np.int64(width) + cells.codes[filled], return_counts=True)
    owner, value = np.divmod(pairs[np.argsort(-counts, kind="stable")], width)
    owners, first, values_each = np.unique(owner, return_index=True, return_counts=True)
    chosen = np.full(len(ids.values), None, object)
    chosen[owners] = np.array(cells.values, object)[value[first]]
    return chosen.tolist(), owners[values_each > 1]
