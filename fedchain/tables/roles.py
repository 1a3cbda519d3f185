"""Which column of a table of purchases plays which role."""

from collections import Counter
from dataclasses import dataclass

from fedchain.errors import InputError
from fedchain.tables.columns import Columns, among, is_none, named_column, only, ranked
from fedchain.tables.spellings import ITEM, ITEM_LIST, ORDER_ID, QUANTITY, USER, Spellings, mentions, spelled
from fedchain.tables.table import Table
from fedchain.tables.time_column import TimeColumn, find_time


@dataclass(frozen=True)
class Roles:
    user: int
    item: int
    time: TimeColumn | None
    quantity: int | None
    terminal: int | None
    order: int | None
    """Tells which lines belong to one order."""

    def columns(self) -> dict[str, tuple[int, ...]]:
        """The columns of each role that the table has and a flag can name."""
        time = self.time.columns if self.time else (None,)
        found = {
            "user": (self.user,),
            "item": (self.item,),
            "time": time,
            "quantity": (self.quantity,),
            "terminal": (self.terminal,),
        }
        return {role: own for role, each in found.items() if (own := tuple(i for i in each if i is not None))}


def find_roles(table: Table, columns: Columns) -> Roles:
    """A column that a flag has claimed is not guessed for another role, and an empty one is never guessed."""
    choices = {"user": columns.user, "item": columns.item, "quantity": columns.quantity, "terminal": columns.terminal}
    found = {
        role: named_column(table.names, choice, f"`Columns({role}=)`")
        for role, choice in choices.items()
        if choice is not None and not (role == "quantity" and is_none(choice))
    }

    def free() -> list[int]:
        claimed = [column for role, column in found.items() if role != "terminal"]
        return [i for i in range(len(table.names)) if i not in claimed]

    for role, spellings in (("user", USER), ("item", (*ITEM, ITEM_LIST)), ("quantity", QUANTITY)):
        if choices[role] is None and (ranks := _candidates(table, spellings, free())):
            best = _products(table, ranks) if role == "item" else ranks[0]
            found[role] = only(table.names, best, f"`Columns({role}=)`")
    if missing := [role for role in ("user", "item") if role not in found]:
        flags = " and ".join(f"`Columns({role}=)`" for role in missing)
        raise InputError(
            f"found no {' or '.join(missing)} column {among(table.names)}; "
            f"give {flags}, by name or position (an empty column is never chosen)"
        )
    if found["user"] == found["item"]:
        raise InputError("`Columns(user=)` and `Columns(item=)` are the same column; give two different ones")
    time = find_time(table, columns.time, free(), found["user"], found["item"])
    # Shopify heads the order's number `Name`.
    named = "|name" if any(mentions(name, "^lineitem") for name in table.names) else ""
    orders = _candidates(table, (ORDER_ID + named,), free())
    order = orders[0][0] if orders else None
    return Roles(found["user"], found["item"], time, found.get("quantity"), found.get("terminal"), order)


def _candidates(table: Table, spellings: Spellings, free: list[int]) -> list[list[int]]:
    # `Items` over anything but lists is a count.
    names = [
        name if i in free and (i in table.unnested or not spelled(name, ITEM_LIST)) else ""
        for i, name in enumerate(table.names)
    ]
    return [filled for rank in ranked(names, spellings) if (filled := [i for i in rank if table.values(i)])]


def _products(table: Table, ranks: list[list[int]]) -> list[int]:
    """The best candidates for the item. One that is mostly empty is no better than a full one further down."""
    everyone = [i for rank in ranks for i in rank]
    lines = [i for i in everyone if any(_numbers_lines(table.sample[i], table.sample[other]) for other in everyone)]
    best, *others = [kept for rank in ranks if (kept := [i for i in rank if i not in lines])] or ranks
    filled = {i: sum(map(bool, table.sample[i])) for i in everyone}
    return best + [i for rank in others for i in rank if filled[i] > 2 * filled[best[0]]][:1]


def _numbers_lines(cells: list[str], products: list[str]) -> bool:
    """Whether a column counts the lines of each order: 1 is commonest, then 2, and each stands for many products."""
    counts = Counter(filter(None, cells))
    start = 0 if "0" in counts else 1
    ordered = [counts[str(number)] for number in range(start, start + len(counts))]
    pairs = {pair for pair in zip(cells, products, strict=True) if all(pair)}
    return all(ordered) and ordered == sorted(ordered, reverse=True) and len(pairs) >= 1.5 * len(counts) > 0
