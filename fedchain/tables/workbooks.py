"""Choosing the sheet of a workbook that holds a table, and reading it as text."""

import csv
import io
from dataclasses import dataclass
from typing import TextIO

from python_calamine import CalamineWorkbook

from fedchain.errors import InputError
from fedchain.tables.columns import HEADER_ROWS, known_cells


@dataclass(frozen=True)
class SheetChoice:
    """How to tell a table's sheet from the others: one workbook may hold purchases, items and customers."""

    has: tuple[str, ...] = ()
    """Patterns that are all in its header."""
    lacks: str = "(?!)"
    """A pattern that is not."""
    name: str | None = None
    required: bool = True
    """False if `name` may be meant for another of the call's workbooks."""
    remedy: str = "save one as a file"


def sheet_as_csv(data: bytes, pattern: str, choice: SheetChoice) -> tuple[TextIO, str | None]:
    """The sheet's text, and its name if the workbook has others."""
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    opened = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names}
    sheets = {name: sheet for name, sheet in opened.items() if sheet.height}
    tops = {name: [list(map(str, row)) for row in each.to_python(nrows=HEADER_ROWS)] for name, each in sheets.items()}
    found = _candidates(tops, pattern, choice) if len(sheets) > 1 else list(sheets)
    if len(found) != 1:
        problem = "several sheets hold data" if found else "no such sheet holds data"
        raise InputError(f"{problem} (it has {book.sheet_names}); {choice.remedy}")
    text = io.StringIO(newline=None)
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(sheets[found[0]].to_python(skip_empty_area=False))
    text.seek(0)
    return text, found[0] if len(sheets) > 1 else None


def _candidates(tops: dict[str, list[list[str]]], pattern: str, choice: SheetChoice) -> list[str]:
    def fits(row: list[str]) -> bool:
        return all(known_cells(row, each) for each in choice.has) and not known_cells(row, choice.lacks)

    headers = {name: [row for row in top if known_cells(row, pattern) > 1] for name, top in tops.items()}
    headed = [name for name, rows in headers.items() if rows]
    fitting = [name for name, rows in headers.items() if any(map(fits, rows))]
    if choice.name in tops:
        another_tables = choice.name not in fitting and any(known_cells(row, pattern) for row in tops[choice.name])
        return fitting if another_tables and fitting else [choice.name]
    if choice.name is not None and choice.required:
        return []
    return fitting or headed or list(tops)
