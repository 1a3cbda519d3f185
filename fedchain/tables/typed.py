"""Tables whose columns have types, which are JSON, Parquet and data frames, as columns of text."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from fedchain.tables.spellings import ITEM_LIST, spelled
from fedchain.tables.sql import Database, identifier, literal
from fedchain.tables.table import Table

WRAPPED = re.compile(r'\s*\{\s*"(orders|transactions|products|customers|data|results|records)"\s*:\s*\[\s*\{')
"""The start of an answer from a shop's API, which has its rows under one key."""

_DEEPEST = 4


def unwrapped(text: TextIO) -> TextIO:
    """The rows of such an answer. JSON Lines that merely start alike stay as they are."""
    whole = text.read()
    try:
        return io.StringIO(json.dumps(next(iter(json.loads(whole).values()))))
    except ValueError:
        return io.StringIO(whole)


def open_json(db: Database, path: Path, nested: str | None) -> Table:
    # Only names and nesting are inferred: inferred types would guess at dates and rewrite UUIDs.
    found = db.sql(f"FROM read_json({literal(path)}, sample_size = -1, maximum_depth = {_DEEPEST if nested else 1})")
    columns = zip(found.columns, found.types, strict=True)
    types = ", ".join(f"{literal(name)}: {literal(_as_text(kind))}" for name, kind in columns)
    return open_typed(db, f"read_json({literal(path)}, columns = {{{types}}})", nested)


def open_typed(db: Database, scan: str, nested: str | None) -> Table:
    """With `nested`, objects become columns, and a list under a header of that pattern gets a row for each element."""
    found = db.sql(f"FROM {scan}")
    columns = [(name.strip(), identifier(name), kind) for name, kind in zip(found.columns, found.types, strict=True)]
    lists: dict[str, str] = {}
    if nested:
        columns = [leaf for column in columns for leaf in _leaves(*column, f"{nested}|{ITEM_LIST}", lists)]
    if lists:
        # An empty list still gives a row, which is then counted as one without an item.
        elements = (f"unnest(if(len({cell}) > 0, {cell}, [NULL])) AS {alias}" for alias, cell in lists.items())
        scan = f"(SELECT *, {', '.join(elements)} FROM {scan})"
    cells, rounded = [], {}
    for index, (_, cell, kind) in enumerate(columns):
        if kind.id == "float":
            rounded[index] = f"isfinite({cell}) AND abs({cell}) >= {2**24}"
        if kind.id in ("float", "double"):
            cell = f"nullif({cell}, 'NaN')"
        cells.append(f"array_to_string({cell}, '|')" if kind.id == "list" else f"{cell}::VARCHAR")
    unnested = frozenset(index for index, (_, cell, _) in enumerate(columns) if cell.startswith(tuple(lists)))
    return Table(db, [name for name, _, _ in columns], cells, scan, rounded=rounded, unnested=unnested)


def _as_text(kind: Any) -> str:
    if kind.id == "struct":
        return f"STRUCT({', '.join(f'{identifier(name)} {_as_text(child)}' for name, child in kind.children)})"
    return f"{_as_text(kind.child)}[]" if kind.id == "list" else "VARCHAR"


def _leaves(
    name: str, cell: str, kind: Any, pattern: str, lists: dict[str, str] | None
) -> Iterator[tuple[str, str, Any]]:
    """The name, SQL and type of each column within a cell. The lists to unnest are added to `lists`, by alias."""
    if kind.id == "struct":
        for field, child in kind.children:
            yield from _leaves(f"{name}.{field}", f"{cell}[{literal(field)}]", child, pattern, lists)
        return
    if kind.id == "list" and lists is not None:
        alias = f"fedchain_element_{len(lists)}"
        inner = list(_leaves(name, alias, kind.child, pattern, None))
        if any(spelled(each, pattern) for each, _, _ in inner):
            lists[alias] = cell
            yield from inner
            return
    yield name, cell, kind
