"""Lines that continue an order, and leave its customer, time or status to its first line."""

from collections.abc import Sequence

from fedchain.tables.cells import MISSING, TOTAL
from fedchain.tables.sql import matches
from fedchain.tables.table import Table


def fill_orders(table: Table, heads: Sequence[str], more: Sequence[str], numbered: bool) -> int:
    """Fill the blanks of the loaded rows from their order's other lines, and count the lines that needed it.

    `heads` are the customer and, if known, the time. `more` are further columns about the whole order.
    With `numbered`, the column `order_id` was loaded too.
    """
    keys = [*heads, *["order_id"] * numbered]
    filled = _from_above(table, keys, [*keys, *more]) if len(keys) > 1 else 0
    return filled + (_from_same_order(table, heads, [*heads, *more]) if numbered else 0)


def _from_above(table: Table, keys: Sequence[str], columns: Sequence[str]) -> int:
    """A line with an item and nothing that tells its order belongs to the line above, as with merged cells."""
    blank = " AND ".join(map(_blank, keys))
    continues = f"{blank} AND NOT {_blank('item')} AND NOT {matches('item', TOTAL + ':?')}"
    if not table.db.execute(f"SELECT 1 FROM cells WHERE {continues} LIMIT 1").fetchone():
        return 0
    first_lines = f"SELECT rowid AS line, {blank} AS gap, * FROM cells WHERE NOT ({continues})"
    donors = f"""SELECT c.line AS own, f.* FROM (SELECT rowid AS line FROM cells WHERE {continues}) c
        ASOF JOIN ({first_lines}) f ON c.line > f.line WHERE NOT gap"""
    return _update(table, columns, donors, "cells.rowid = donor.own")


def _from_same_order(table: Table, heads: Sequence[str], columns: Sequence[str]) -> int:
    """Tills reuse their numbers, so lines are one order only if they agree on the customer and the time."""
    if not table.db.execute(f"SELECT 1 FROM cells WHERE {' OR '.join(map(_blank, columns))} LIMIT 1").fetchone():
        return 0
    least, most = ({name: f"{end}(nullif(trim({name}), ''))" for name in columns} for end in ("min", "max"))
    agreed = {name: f"{least[name]} IS NOT DISTINCT FROM {most[name]}" for name in columns}
    values = ", ".join(f"coalesce(if({agreed[name]}, {least[name]}, ''), '') AS {name}" for name in columns)
    donors = f"""SELECT order_id, {values} FROM cells WHERE NOT {matches("order_id", MISSING + "|0|na")}
        GROUP BY order_id HAVING {" AND ".join(agreed[name] for name in heads)}"""
    gains = " OR ".join(f"({_blank(f'cells.{name}')} AND donor.{name} <> '')" for name in columns)
    return _update(table, columns, donors, f"cells.order_id = donor.order_id AND ({gains})")


def _update(table: Table, columns: Sequence[str], donors: str, condition: str) -> int:
    changes = ", ".join(f"{name} = if({_blank(f'cells.{name}')}, donor.{name}, cells.{name})" for name in columns)
    [(count,)] = table.db.execute(f"UPDATE cells SET {changes} FROM ({donors}) donor WHERE {condition}").fetchall()
    return int(count)


def _blank(cell: str) -> str:
    return matches(cell, "")
