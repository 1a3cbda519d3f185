"""The recommender's tables, read with a word to the user about what was left out."""

from collections.abc import Iterable
from dataclasses import replace

from fedchain.errors import InputError
from fedchain.progress import notices
from fedchain.recommender.arrays import Bags
from fedchain.recommender.content.traits import traits_of
from fedchain.tables import Attributes, Columns, Interactions, Source, read_attributes, read_interactions, read_item_map
from fedchain.tables.columns import listed
from fedchain.tables.sources import path_of


def read_items(source: Source, columns: Columns, purchases: Source | None = None) -> Attributes:
    """The catalogue of a new run, with only the columns that may be published, and a notice of which those are."""
    paths = [path.resolve() for each in (source, purchases) if each is not None and (path := path_of(each))]
    orders = source is purchases or (len(paths) == 2 and paths[0] == paths[1])
    items = read_attributes(source, columns, kind="item", orders=orders)
    _tell("Items", items.notes)
    published = f" and features made from {listed(list(items.columns), 200)}" if items.columns else ""
    notices.info("To be published with the model: the ids of %s items%s.", f"{len(items.ids):,}", published)
    if items.private:
        notices.info("Kept private, unless named with `Columns(publish=)`: %s.", listed(items.private, 200))
    return items


def read_own_items(source: Source, columns: Columns) -> Attributes:
    """Items that are only served from this machine. Any column may be one that the model was trained with."""
    items = read_attributes(source, replace(columns, publish=None), kind="item", public=False)
    _tell("Items", items.notes)
    return items


def read_customers(source: Source, columns: Columns) -> Attributes:
    customers = read_attributes(source, columns, kind="user")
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


def purchases_in(data: Source, columns: Columns, catalogue: list[str] | None, item_map: Source | None) -> Interactions:
    codes = None if item_map is None else read_item_map(item_map, encoding=columns.encoding)
    rows = read_interactions(data, columns, catalogue=catalogue, item_map=codes)
    if not rows.users:
        raise InputError(
            f"None of the purchases in column {rows.summary.columns['item']!r} is of an item in the catalogue, "
            f"which has ids such as {rows.items[0]!r}. Check `Columns(item=)` or `item_map=`."
        )
    return rows


def read_purchases(
    data: Source, columns: Columns, catalogue: list[str] | None, item_map: Source | None = None
) -> Interactions:
    rows = purchases_in(data, columns, catalogue, item_map)
    notices.info("%s", rows.summary.text())
    if catalogue is not None:
        notices.info("The catalogue covers %.1f%% of the purchases.", 100 * rows.summary.cover)
    return rows


def _tell(subject: str, notes: Iterable[str]) -> None:
    for note in notes:
        notices.info("%s: %s", subject, note)
