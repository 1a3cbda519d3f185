"""Which row is the header, and which column plays which role."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fedchain.errors import InputError


@dataclass(frozen=True)
class Columns:
    """What the flags say about a table; None leaves a choice to the file.

    A column is a header name or a position counted from 1. Time and quantity may be "none".
    """

    user: str | None = None
    item: str | None = None
    time: str | None = None
    quantity: str | None = None
    terminal: str | None = None
    encoding: str | None = None
    date_order: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    sheet: str | None = None
    items_id: str | None = None
    customers_id: str | None = None
    """These two are the id columns of the tables of items and customers."""


_USER = "(user|customer|cust|client|member|buyer|shopper|visitor|reviewer|kunden?|用户|客户|会员|顾客)"
_ITEM = "(item|product|prod|article|artikel|goods|movie|book|game|商品|产品|物品)"
_ORDER = "(order|invoice|transaction|purchase|sales?|receipt|event|订单|下单|购买|交易)"
_ID = "(id|no|nr|num|number|nummer|code|key|ref|uuid|编号|编码|号)"
_NAME = "(name|title|名|名称)"
_WHEN = "(date|time|datetime|timestamp|ts|datum|日期|时间|时间戳)"

# Patterns over folded headers, best first: `Customer ID` wins over `Customer Name` beside it.
Spellings = tuple[str, ...]
USER = (f"{_USER}{_ID}|id{_USER}|uid", _USER, f"{_USER}{_NAME}|{_USER}?email")
ITEM = (
    f"{_ITEM}{_ID}|id{_ITEM}|stock{_ID}|({_ITEM}|lineitem|variant)?sku{_ID}?|asin|isbn|iid|货号",
    f"{_ITEM}|barcode|ean|upc|gtin",
    f"{_ITEM}{_NAME}",
)
CLOCK = f"({_ORDER}|unix|review|unixreview)?{_WHEN}(utc|ms)?|(created|ordered|purchased|sold)(at|on)|when"
ORDER_NUMBER = f"position|seq|sequence|{_ORDER}{_ID}?"
TIME = (CLOCK, ORDER_NUMBER)
QUANTITY = (f"({_ORDER}|{_ITEM}|lineitem)?(quantity|qty|units|menge|数量)(sold|ordered|purchased)?",)
ANY_ID = (f"(own|our|old|new|local|shop|catalog|catalogue)?({_ID}|sku)",)

HEADER_ROWS = 40
"""How far down a header is looked for."""

_NUMERIC = re.compile(r"[-+]?\d[\d.,:/ T+-]*Z?")


def fold(name: str) -> str:
    """A header without its case, spaces, punctuation and bracketed unit."""
    return re.sub(r"(?<=.)\(.*\)|[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def spelled(name: str, pattern: str) -> bool:
    return re.fullmatch(pattern, fold(name)) is not None


def expected(spellings: Spellings, flags: Iterable[str | None]) -> str:
    """The pattern of the cells that give a header away: usual spellings and the names in flags."""
    named = [fold(flag) for flag in flags if flag and not flag.isdecimal() and flag.lower() != "none"]
    return "|".join([*spellings, *map(re.escape, filter(None, named))])


def known_cells(row: Sequence[str], pattern: str) -> int:
    return sum(spelled(cell, pattern) for cell in set(row))


def find_header(rows: Sequence[Sequence[str]], pattern: str, header: bool | None) -> int | None:
    """The index of the header among a file's first rows, or None if the data starts at once."""
    filled = [sum(map(bool, row)) for row in rows]
    known = [known_cells(row, pattern) for row in rows]
    if header is False or not any(filled):
        return None
    best = max(range(len(rows)), key=lambda index: (known[index], filled[index]))
    if known[best] > 1:
        return best
    # One known word may be a product called "Time", so the row must also stand where a header does.
    first = next(index for index, count in enumerate(filled) if count >= min(2, max(filled)))
    if known[best] and filled[best] > max(filled[:best], default=0) and not _has_number(rows[best]):
        return best
    return first if header or _heads_numbers(rows[first], rows[first + 1 :]) else None


def _has_number(row: Sequence[str]) -> bool:
    return any(map(_NUMERIC.fullmatch, row))


def _heads_numbers(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a row of words has one standing over a column of numbers or dates."""
    if len(row) < 2 or _has_number(row):
        return False
    columns = zip(row, *(other for other in below if len(other) == len(row)), strict=True)
    return any(
        re.fullmatch(r"\D+", name) and any(cells) and all(map(_NUMERIC.fullmatch, filter(None, cells)))
        for name, *cells in columns
    )


def find_column(names: Sequence[str], choice: str | None, spellings: Spellings, flag: str) -> int | None:
    """The index of the column that `choice` names, or else of the best spelled one, if any."""
    if choice is None:
        ranked = ([i for i, name in enumerate(names) if spelled(name, pattern)] for pattern in spellings)
        found = next(filter(None, ranked), [])
    elif choice.isdecimal():
        found = [i for i in range(len(names)) if i + 1 == int(choice)]
    else:
        found = [i for i, name in enumerate(names) if name == choice]
        found = found or [i for i, name in enumerate(names) if fold(name) == fold(choice) != ""]
    if len(found) > 1:
        candidates = " and ".join(f"{names[i]!r} (column {i + 1})" for i in found)
        raise InputError(f"{candidates} fit equally well; choose one with {flag}, by name or position")
    if choice is not None and not found:
        raise InputError(f"there is no column {choice!r} {among(names)}; correct {flag}")
    return found[0] if found else None


def among(names: Sequence[str]) -> str:
    if len(names) == 1:
        return "in a table of one column (does it need `Columns(delimiter=)`?)"
    if not any(names):
        return f"among {len(names)} without a header"
    return "among " + ", ".join(repr(name[:40]) for name in names[:20]) + ", ..." * (len(names) > 20)
