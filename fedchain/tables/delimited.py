"""Delimited text as a table: DuckDB sniffs the dialect and reads the rows below the header."""

import csv
import re
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from fedchain.errors import InputError
from fedchain.tables.cells import clean_text
from fedchain.tables.columns import HEADER_ROWS, Columns, find_header, known_cells
from fedchain.tables.sql import Database, literal
from fedchain.tables.table import Table

_SNIFFED_LINES = 200
_DELIMITERS = ",;|\t"


def open_delimited(
    db: Database, scratch: Path, text: TextIO, encoding: str | None, pattern: str, flags: Columns
) -> Table:
    lines = list(islice(text, _SNIFFED_LINES))
    if not any(map(str.strip, lines)):
        raise InputError("it is empty; export it again")
    if re.search(r"[\x00-\x08]", lines[0].rstrip("\0\n")):
        raise InputError("it is not text; save it as CSV, xlsx or Parquet, or name its `Columns(encoding=)`")
    delimiter = _delimiter(db, scratch / "head.csv", lines, pattern, flags.delimiter)

    # `csv` takes one-character delimiters only, and says on which line each row ends.
    reader = csv.reader((line.replace(delimiter, "\x1f") for line in lines), delimiter="\x1f", skipinitialspace=True)
    rows, ends = [], [0]
    for row in islice(reader, HEADER_ROWS):
        rows.append([clean_text(cell.replace("\x1f", delimiter)) for cell in row])
        ends.append(reader.line_num)
    header = find_header(rows, pattern, flags.header)
    if header is None:
        names, title_lines, start = [""] * len(next(filter(any, rows), [""])), 0, 0
    else:
        names, title_lines, start = rows[header], ends[header], ends[header + 1]
        if not names[-1] and not any(len(row) == len(names) for row in rows[header + 1 :]):
            names.pop()  # Only the header ends with a delimiter.

    body, backslashes = scratch / "body.csv", False
    with body.open("w", encoding="utf-8", newline="") as file:
        for chunk in chain(lines[start:], iter(lambda: text.read(1 << 20) + text.readline(), "")):
            file.write(chunk)
            backslashes |= "\\" in chunk and '\\"' in chunk
    # The first escaped quote may come late, so a file that might have one is sniffed to its end.
    escape = "\\" if backslashes and _sniff(db, body, "Escape", delimiter) == "\\" else '"'
    cells = [f"c{index}" for index in range(len(names))]
    scan = (
        f"read_csv({literal(body)}, auto_detect = false, header = false, delim = {literal(delimiter)}, "
        f"""quote = '"', escape = {literal(escape)}, new_line = '\\n', store_rejects = true, """
        f"columns = {dict.fromkeys(cells, 'VARCHAR')})"
    )
    return Table(db, names, cells, scan, encoding, title_lines, first_line=start + 1)


def _delimiter(db: Database, sample: Path, lines: list[str], pattern: str, given: str | None) -> str:
    if given is not None:
        delimiter = {"tab": "\t", "\\t": "\t"}.get(given, given)
        if not 1 <= len(delimiter.encode()) <= 4:
            raise InputError(f"`Columns(delimiter=)` {given!r} must be `tab` or 1 to 4 characters")
        return delimiter
    lines = list(filter(str.strip, lines))
    if all(line.count("::") > 1 for line in lines):
        return "::"  # MovieLens's, which the sniffer does not try.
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
