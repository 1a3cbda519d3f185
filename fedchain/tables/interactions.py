"""Who bought what and when, in one canonical order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedchain.errors import InputError
from fedchain.tables.cells import is_purchase
from fedchain.tables.columns import ITEM, QUANTITY, TIME, USER, Columns, among, expected, find_column
from fedchain.tables.sources import Source, open_table
from fedchain.tables.table import Coded, Table
from fedchain.tables.times import DATE_ORDERS, read_times

_ROLES = {"user": USER, "item": ITEM, "time": TIME, "quantity": QUANTITY, "terminal": ()}


@dataclass(frozen=True)
class Summary:
    """What was read. `read` is `kept` plus all of `left_out`, where a row has only its first reason."""

    read: int
    kept: int
    left_out: dict[str, int]
    columns: dict[str, str]
    """Per role, the header of its column, or its position if it has none."""
    time_form: str | None
    encoding: str | None
    header: bool
    title_lines: int

    def text(self) -> str:
        counts = f"Kept {self.kept:,} of {self.read:,} rows"
        if self.left_out:
            counts += f"; left out {_reasons(self.left_out)}"
        notes = [
            "Columns: " + ", ".join(f"{role} {name!r}" for role, name in self.columns.items()),
            f"times are {self.time_form}" if self.time_form else "no time column",
            "" if self.header else "no header",
            f"header on line {self.title_lines + 1}" if self.title_lines else "",
            f"encoding {self.encoding}" if self.encoding else "",
        ]
        return f"{counts}.\n{'; '.join(filter(None, notes))}."


@dataclass(frozen=True)
class Interactions:
    """Distinct rows sorted by user, time, item and terminal, whatever the file's form and order."""

    users: list[str]
    """Sorted by code point."""
    items: list[str]
    """Sorted by code point, or exactly the catalogue if one was given."""
    user: NDArray[np.int32]
    item: NDArray[np.int32]
    time: NDArray[np.int64] | None
    """Microseconds since 1970 in UTC if `clock`, else an order number; None without a time column."""
    clock: bool
    terminal: NDArray[np.int32] | None
    """Indexes the sorted distinct values of the terminal column."""
    summary: Summary


class _Sieve:
    """The rows still kept, and how many went for each reason."""

    def __init__(self, rows: int) -> None:
        self.kept = np.ones(rows, bool)
        self.left_out: dict[str, int] = {}

    def drop(self, reason: str, rows: NDArray[np.bool_]) -> None:
        if count := int(np.count_nonzero(rows & self.kept)):
            self.left_out[reason] = count
            self.kept &= ~rows


def read_interactions(
    source: Source,
    columns: Columns = Columns(),  # noqa: B008 (frozen)
    *,
    catalogue: Sequence[str] | None = None,
    item_map: Mapping[str, str] | None = None,
) -> Interactions:
    """Read a table of purchases. `item_map` translates its product codes before `catalogue` applies.

    No row left is an InputError, unless it was the catalogue that left none.
    """
    if columns.date_order not in (None, *DATE_ORDERS):
        raise InputError(f"`Columns(date_order=)` is {columns.date_order!r}; give day-first or month-first")
    pattern = expected(USER + ITEM + TIME + QUANTITY, (getattr(columns, role) for role in _ROLES))
    with open_table(source, pattern, columns) as table:
        roles = _find_roles(table, columns)
        table.load(roles)
        ids: dict[str, Coded] = {
            role: table.ids(role, roles[role]) for role in ("user", "item", "terminal") if role in roles
        }
        sieve = _sift(table, roles, ids)
        if not sieve.kept.any():
            raise InputError(
                f"no row is left ({_reasons(sieve.left_out)}); check the column flags, such as "
                "`Columns(user=)`; `none` for `Columns(time=)` or `Columns(quantity=)` ignores that column"
            )
        usable = sieve.kept.copy()
        times = read_times(table, roles["time"], usable, columns.date_order) if "time" in roles else None

        names = [(item_map or {}).get(code, code) for code in ids["item"].values]
        ids["item"] = ids["item"].renamed(names, None if catalogue is None else list(catalogue))
        sieve.drop("not in the catalogue", ids["item"].codes < 0)
        rows: dict[str, NDArray[Any]] = {}
        for role, column in ids.items():
            kept = Coded(column.values, column.codes[sieve.kept])
            ids[role] = kept if role == "item" and catalogue is not None else kept.without_unused()
            rows[role] = ids[role].codes
        if times:
            rows["time"] = times.values[sieve.kept[usable]]
        rows = _sorted_distinct(table, rows)

    count = len(rows["user"])
    duplicates = int(sieve.kept.sum()) - count
    summary = Summary(
        read=len(sieve.kept),
        kept=count,
        left_out=sieve.left_out | ({"duplicates": duplicates} if duplicates else {}),
        columns={role: table.label(column) for role, column in roles.items()},
        time_form=times.form if times else None,
        encoding=table.encoding,
        header=any(table.names),
        title_lines=table.title_lines,
    )
    return Interactions(
        users=ids["user"].values,
        items=ids["item"].values,
        user=rows["user"],
        item=rows["item"],
        time=rows.get("time"),
        clock=times is not None and times.clock,
        terminal=rows.get("terminal"),
        summary=summary,
    )


def _find_roles(table: Table, columns: Columns) -> dict[str, int]:
    """Each role's column. One that a flag has claimed is not guessed for another role."""
    choices: dict[str, str | None] = {role: getattr(columns, role) for role in _ROLES}
    roles = {}
    for role, choice in choices.items():
        if choice is not None and not (role in ("time", "quantity") and choice.lower() == "none"):
            roles[role] = find_column(table.names, choice, (), f"`Columns({role}=)`")
    claimed = [i for role, i in roles.items() if role != "terminal"]
    names = ["" if i in claimed else name for i, name in enumerate(table.names)]
    for role, choice in choices.items():
        if choice is None:
            roles[role] = find_column(names, None, _ROLES[role], f"`Columns({role}=)`")
    if missing := [role for role in ("user", "item") if roles[role] is None]:
        flags = " and ".join(f"`Columns({role}=)`" for role in missing)
        raise InputError(
            f"found no {' or '.join(missing)} column {among(table.names)}; give {flags}, by name or position"
        )
    if roles["user"] == roles["item"]:
        raise InputError("`Columns(user=)` and `Columns(item=)` are the same column; give two different ones")
    return {role: column for role in _ROLES if (column := roles.get(role)) is not None}


def _sift(table: Table, roles: dict[str, int], ids: dict[str, Coded]) -> _Sieve:
    """Leave out the rows that are no purchase by a known customer."""
    user, item = ids["user"], ids["item"]
    sieve = _Sieve(len(user.codes))
    sieve.drop("without a customer or item", (user.codes < 0) & (item.codes < 0))
    sieve.drop("without a customer", user.codes < 0)
    sieve.drop("without an item", item.codes < 0)
    if any(table.names):
        sieve.drop(
            "repeated headers",
            user.equals(table.names[roles["user"]]) & item.equals(table.names[roles["item"]]),
        )
    if "quantity" in roles:
        quantity = table.coded("quantity")
        verdicts = [is_purchase(value) for value in quantity.values]
        unreadable = quantity.where([verdict is None for verdict in verdicts]) & sieve.kept
        if unreadable.any():
            row = int(unreadable.argmax())
            raise InputError(
                f"{quantity.values[quantity.codes[row]][:60]!r} in data row {row + 1} of column "
                f"{table.label(roles['quantity'])!r} is not a number; "
                "correct it, or give another `Columns(quantity=)` (`none` ignores quantities)"
            )
        sieve.drop("returns", quantity.where([not verdict for verdict in verdicts]))
    if "time" in roles:
        sieve.drop("without a time", table.fetch(r"regexp_full_match(time, '\s*')"))
    if "terminal" in roles:
        sieve.drop("without a terminal", ids["terminal"].codes < 0)
    return sieve


def _sorted_distinct(table: Table, rows: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    keys = ", ".join(role for role in ("user", "time", "item", "terminal") if role in rows)
    table.db.execute("DROP TABLE cells; DROP TABLE IF EXISTS parts")
    table.db.register("kept", rows)
    ordered = table.db.execute(f"SELECT {keys} FROM kept ORDER BY {keys}").fetchnumpy()
    rows = {role: np.asarray(column) for role, column in ordered.items()}
    new = np.ones(len(rows["user"]), bool)
    new[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in rows.values()])
    return {role: column[new] for role, column in rows.items()}


def _reasons(left_out: dict[str, int]) -> str:
    """Such as "1 return, 2,500 duplicates"."""
    return ", ".join(f"{n:,} {why.removesuffix('s') if n == 1 else why}" for why, n in left_out.items())
