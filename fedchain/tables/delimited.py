"""Delimited text as a table: DuckDB sniffs the dialect and reads the rows below the header."""

import csv
import re
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from fedchain.errors import InputError
from fedchain.tables.cells import clean_text
from fedchain.tables.columns import HEADER_ROWS, Columns, find_header, known_cells
from fedchain.tables.sql import Database, literal
from fedchain.tables.table import EmptyTable, Table

_SNIFFED_LINES = 200
_DELIMITERS = ",;|\t"


def open_delimited(db: Database, scratch: Path, text: TextIO, pattern: str, flags: Columns) -> Table:
    lines = list(islice(text, _SNIFFED_LINES))
    if not any(map(str.strip, lines)):
        raise EmptyTable("it is empty; export it again")
    if re.search(r"[\x00-\x08]", lines[0].rstrip("\0\n")):
        raise InputError("it is not text; save it as CSV, xlsx or Parquet, or name its `Columns(encoding=)`")
    given = flags.delimiter
    if declared := re.fullmatch(r"sep=(.)\n", lines[0]):  # Excel's way to name it
        given, lines[0] = given or declared[1], "\n"
    delimiter = _delimiter(db, scratch / "head.csv", lines, pattern, given)
    tidy = _single_spaced if delimiter == " " else str
    lines = list(map(tidy, lines))

    # `csv` takes one-character delimiters only, and says on which line each row ends.
    reader = csv.reader((line.replace(delimiter, "\x1f") for line in lines), delimiter="\x1f", skipinitialspace=True)
    rows, ends = [], [0]
    for row in islice(reader, HEADER_ROWS):
        rows.append([clean_text(cell.replace("\x1f", delimiter)) for cell in row])
        ends.append(reader.line_num)
    header = find_header(rows, pattern, flags.header)
    if header is None:
        first = _first_row(rows)
        names, title_lines, start = [""] * len(next(filter(any, rows[first:]), [""])), ends[first], ends[first]
    else:
        names, title_lines, start = rows[header], ends[header], ends[header + 1]
        if not names[-1] and not any(len(row) == len(names) for row in rows[header + 1 :]):
            names.pop()  # Only the header ends with a delimiter.

    body, backslashes, quotes = scratch / "body.csv", False, False
    with body.open("w", encoding="utf-8", newline="") as file:
        for chunk in chain(lines[start:], map(tidy, iter(lambda: text.read(1 << 20) + text.readline(), ""))):
            file.write(chunk)
            quotes |= '"' in chunk
            backslashes |= "\\" in chunk and '\\"' in chunk
    # The first escaped quote may come late, so a file that might have one is sniffed to its end.
    if backslashes and _sniff(db, body, "Escape", delimiter) == "\\":
        quote, escape = '"', "\\"
    else:
        quote = escape = "" if quotes and _quotes_are_text(db, body, delimiter, len(names), start) else '"'
    cells = [f"c{index}" for index in range(len(names))]
    scan = _scan(body, cells, delimiter, quote, escape, "store_rejects")
    return Table(db, names, cells, scan, title_lines=title_lines, first_line=start + 1)


def _scan(body: Path, cells: Iterable[str], delimiter: str, quote: str, escape: str, misfits: str) -> str:
    return (
        f"read_csv({literal(body)}, auto_detect = false, header = false, delim = {literal(delimiter)}, "
        f"quote = {literal(quote)}, escape = {literal(escape)}, new_line = '\\n', {misfits} = true, "
        f"columns = {dict.fromkeys(cells, 'VARCHAR')})"
    )


def _single_spaced(text: str) -> str:
    """Columns that are aligned with spaces, with one space between cells."""
    return re.sub(r'("[^"\n]*")|(?m:^ +| +$)| +(?= )', lambda found: found[1] or "", text)


def _first_row(rows: list[list[str]]) -> int:
    """Where a table without a header starts: below any lines of one cell, such as a title or a count of rows."""
    widths = [len(row) for row in rows if any(row)]
    lone = next((index for index, width in enumerate(widths) if width > 1), 0)
    if len(set(widths[lone:])) == 1 and 2 * lone <= len(widths):
        return next(index for index, row in enumerate(rows) if any(row) and len(row) == widths[lone]) if lone else 0
    if len(set(widths)) > 2:
        raise InputError(
            "it has no header and lines of many lengths, like a list with one basket a line; "
            "save it with the same columns in every line, and one item in each"
        )
    return 0


def _quotes_are_text(db: Database, body: Path, delimiter: str, width: int, start: int) -> bool:
    """Whether the file was written without quoting, so that a cell such as `"Best" Cup` or `12"` means just that.

    Such a file has a quote that fits no quoted cell, and yet every line with a quote is a whole row.
    """
    if len(delimiter) > 1 or width < 2:
        return False
    lines, mark = _scan(body, ["line"], "\x1f", "", "", "ignore_errors"), rf"\x{{{ord(delimiter):x}}}"

    def first(condition: str) -> str | None:
        found = db.execute(f"SELECT line FROM {lines} WHERE contains(line, '\"') AND {condition} LIMIT 1").fetchone()
        return found[0] if found else None

    cell = f'( *"([^"]|"")*" *| *([^" {mark}][^{mark}]*)?)'
    if not first(f"NOT regexp_full_match(line, '{cell}({mark}{cell})*')"):
        return False
    if first(f"len(string_split(line, {literal(delimiter)})) <> {width}"):
        return False
    # Tab-separated exports seldom quote. Elsewhere an open quote may as well start a cell of several lines.
    if delimiter != "\t" and (line := first(f"""regexp_matches(line, '(^|{mark}) *"[^"]*$')""")):
        with body.open(encoding="utf-8") as file:
            number = next(number for number, each in enumerate(file, start + 1) if each.rstrip("\n") == line)
        raise InputError(
            f"line {number} has a quote that does not end in it, and would swallow the rows below: {line[:60]!r}; "
            "remove the quote, or save the table as xlsx"
        )
    return True


def _delimiter(db: Database, sample: Path, lines: list[str], pattern: str, given: str | None) -> str:
    if given is not None:
        delimiter = {"space": " ", "tab": "\t", "\\t": "\t"}.get(given, given)
        if not 1 <= len(delimiter.encode()) <= 4:
            raise InputError(f"`Columns(delimiter=)` {given!r} must be `tab`, `space` or 1 to 4 characters")
        return delimiter
    lines = list(filter(str.strip, lines))
    if all(line.count("::") > 1 for line in lines):
        return "::"  # MovieLens's, which the sniffer does not try.
    if _is_spaced(lines, pattern):
        return " "
    # A title or a broken row misleads the sniffer, so it gets the header alone if there is a clear one.
    split = [(line, cells) for line in lines if len(cells := re.split(f"[{_DELIMITERS}]", line)) > 1]
    header = next((line for line, cells in split[:HEADER_ROWS] if known_cells(cells, pattern) > 1), None)
    below_title = lines.index(split[0][0]) if 2 * len(split) > len(lines) else 0
    text = header or "".join(lines[below_title:])
    sample.write_text(text, encoding="utf-8", newline="")
    delimiter = _sniff(db, sample, "Delimiter")
    if not header and delimiter != "\t":
        _refuse_others(text, delimiter)
    return delimiter


def _is_spaced(lines: list[str], pattern: str) -> bool:
    """Whether spaces separate the cells. Titles have spaces too, so this takes a known header or only numbers."""
    rows = [line.split() for line in lines]
    if re.search(f"[{_DELIMITERS}]", "".join(lines)) or len(rows[0]) < 2 or len(set(map(len, rows))) > 1:
        return False
    return (len(rows) > 1 and known_cells(rows[0], pattern) > 1) or not re.search(r"[^-\d.\s]", "".join(lines))


def _refuse_others(text: str, delimiter: str) -> None:
    """The sniffer picks one of two delimiters that both fit, as in `7;2,5`, without saying so."""
    unquoted = re.sub('"[^"]*"', "", text).splitlines()
    for other in _DELIMITERS.replace(delimiter, ""):
        counts = {line.count(other) for line in unquoted}
        if len(counts) == 1 and counts != {0}:
            raise InputError(f"{delimiter!r} or {other!r} may split its lines; give `Columns(delimiter=)` or a header")


def _sniff(db: Database, path: Path, what: str, delimiter: str | None = None) -> str:
    known = f", delim = {literal(delimiter)}" if delimiter else ""
    [(found,)] = db.execute(
        f"""SELECT {what} FROM sniff_csv({literal(path)}, quote = '"', comment = '', header = false,
        all_varchar = true, ignore_errors = true, sample_size = -1{known})"""
    ).fetchall()
    return str(found)
