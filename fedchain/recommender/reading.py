"""The recommender's tables, read with a word to the user about what was left out."""

from collections.abc import Iterable
from dataclasses import replace

from fedchain.errors import InputError
from fedchain.progress import notices
from fedchain.recommender.arrays import Bags
from fedchain.recommender.content.traits import traits_of
from fedchain.tables import Attributes, Columns, Interactions, Source, read_attributes, read_interactions, read_item_map
from fedchain.tables.columns import fold
from fedchain.tables.sources import path_of


def read_items(source: Source, columns: Columns, purchases: Source | None = None) -> Attributes:
    paths = [path.resolve() for each in (source, purchases) if each is not None and (path := path_of(each))]
    orders = source is purchases or (len(paths) == 2 and paths[0] == paths[1])
    items = read_attributes(source, kind="item", id_column=columns.items_id, encoding=columns.encoding, orders=orders)
    # Items' attributes are published, and the file may be the orders themselves.
    private = {fold(name) for name in (columns.user, columns.terminal) if name and not name.isdecimal()}
    _tell("Items", items.notes)
    return replace(items, columns={name: cells for name, cells in items.columns.items() if fold(name) not in private})


def read_customers(source: Source, columns: Columns) -> Attributes:
    customers = read_attributes(source, kind="user", id_column=columns.customers_id, encoding=columns.encoding)
    _tell("Customers", customers.notes)
    if not customers.columns:
        raise InputError("`customers=` has ids and nothing else. Add columns that describe them, or leave it out.")
    return customers


def read_traits(source: Source | None, columns: Columns, users: list[str]) -> Bags | None:
    """A row for each of `users`."""
    if source is None:
        return None
    customers = read_customers(source, columns)
    if not (described := len(set(users) & set(customers.ids))):
        raise InputError(
            "`customers=` describes none of these customers. Check its ids, or give `Columns(customers_id=)`."
        )
    notices.info("Attributes describe %s of %s customers.", f"{described:,}", f"{len(users):,}")
    return traits_of(customers, users)


def read_purchases(
    data: Source, columns: Columns, catalogue: list[str] | None, item_map: Source | None = None
) -> Interactions:
    codes = None if item_map is None else read_item_map(item_map, encoding=columns.encoding)
    rows = read_interactions(data, columns, catalogue=catalogue, item_map=codes)
    if not rows.users:
        raise InputError(
            "None of these purchases is of an item in the catalogue. Check `Columns(item=)` or `item_map=`."
        )
    notices.info("%s", rows.summary.text())
    if catalogue is not None:
        covered = rows.summary.kept / (rows.summary.kept + rows.summary.left_out.get("not in the catalogue", 0))
        notices.info("The catalogue covers %.1f%% of the purchases.", 100 * covered)
    return rows


def _tell(subject: str, notes: Iterable[str]) -> None:
    for note in notes:
        notices.info("%s: %s", subject, note)
