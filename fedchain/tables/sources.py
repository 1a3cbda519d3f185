"""Any file or data frame, opened as a table."""

import codecs
import csv
import gzip
import io
import os
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, TextIO

import chardet
import duckdb
from python_calamine import CalamineError, CalamineWorkbook

from fedchain.errors import InputError
from fedchain.tables.columns import HEADER_ROWS, Columns, known_cells
from fedchain.tables.delimited import open_delimited
from fedchain.tables.sql import Database, cause, identifier, literal, scratch_database
from fedchain.tables.table import Table

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "gb18030"]
_GZIP, _PARQUET, _WORKBOOKS = b"\x1f\x8b", b"PAR1\x15", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Frame(Protocol):
    """A pandas, polars or Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Source = str | os.PathLike[str] | Frame


def path_of(source: Source) -> Path | None:
    return Path(source) if isinstance(source, str | os.PathLike) else None


@contextmanager
def open_table(source: Source, header_pattern: str, flags: Columns) -> Iterator[Table]:
    """Open a source. Whatever is wrong with it, now or while it is read, is an InputError naming it."""
    path = path_of(source)
    name = path or "the table"
    with scratch_database() as (db, scratch):
        try:
            yield _open_file(db, scratch, path, header_pattern, flags) if path else _open_frame(db, source)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        except UnicodeError as error:
            raise InputError(f"{name}: {cause(error)}; name the right encoding with `Columns(encoding=)`") from error
        except CalamineError as error:
            raise InputError(f"{name}: it is damaged or no workbook; unpack it, or export it again") from error
        except (duckdb.Error, csv.Error, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise InputError(f"{name}: it is damaged ({cause(error)}); export it again") from error


def _open_file(db: Database, scratch: Path, path: Path, pattern: str, flags: Columns) -> Table:
    # DuckDB is only ever given our own copy, so it cannot take a user's path for a glob or a URL.
    try:
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise InputError(f"{cause(error)}; give the path of a local table file") from error
    if data.startswith(_GZIP):
        data = gzip.decompress(data)
    if not data:
        raise InputError("it is empty; export it again")
    copy = scratch / "copy"
    if data.startswith(_PARQUET):
        copy.write_bytes(data)
        return _open_typed(db, f"read_parquet({literal(copy)})")
    if data.startswith(_WORKBOOKS):
        sheet = _sheet_as_csv(data, pattern, flags.sheet)
        return open_delimited(db, scratch, sheet, None, pattern, replace(flags, delimiter=","))

    text, encoding = _decode(data, flags.encoding)
    start = text.read(256).lstrip("\ufeff")
    text.seek(0)
    if not re.match(r'[\s\[]*\{\s*"', start):
        return open_delimited(db, scratch, text, encoding, pattern, flags)
    with copy.open("w", encoding="utf-8") as file:
        shutil.copyfileobj(text, file)
    return replace(_open_json(db, copy), encoding=encoding)


def _decode(data: bytes, encoding: str | None) -> tuple[TextIO, str]:
    """The bytes as a stream of text with plain line ends, and the name of their encoding."""
    encoding = encoding or chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data))["encoding"]
    if encoding is None:
        raise InputError("it is not text; save it as CSV, xlsx or Parquet, or name its `Columns(encoding=)`")
    try:
        name = codecs.lookup(encoding).name.removesuffix("-sig")
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig" if name == "utf-8" else name), name
    except LookupError:
        raise InputError(f"`Columns(encoding=)` {encoding!r} is unknown; try utf-8, cp1252 or gb18030") from None


def _sheet_as_csv(data: bytes, pattern: str, name: str | None) -> TextIO:
    """The named sheet, or the only one with a known header, or the only one with anything on it."""
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    names = [each for each in book.sheet_names if name in (None, each)]
    filled = [s for each in names if (s := book.get_sheet_by_name(each, load_merged_cells=False)).height]
    found = [
        sheet
        for sheet in filled
        if any(known_cells(list(map(str, row)), pattern) > 1 for row in sheet.to_python(nrows=HEADER_ROWS))
    ] or filled
    if len(found) != 1:
        problem = "several sheets hold data" if found else "no such sheet holds data"
        raise InputError(f"{problem}; choose among {book.sheet_names} with `Columns(sheet=)`, or save one as a file")
    text = io.StringIO(newline=None)
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(found[0].to_python(skip_empty_area=False))
    text.seek(0)
    return text


def _open_json(db: Database, path: Path) -> Table:
    # Only the names are inferred: inferred types would guess at dates and rewrite UUIDs.
    described = f"DESCRIBE FROM read_json({literal(path)}, sample_size = -1, maximum_depth = 1)"
    types = ", ".join(f"{literal(name)}: 'VARCHAR'" for name, *_ in db.execute(described).fetchall())
    return _open_typed(db, f"read_json({literal(path)}, columns = {{{types}}})")


def _open_frame(db: Database, frame: Any) -> Table:
    if not hasattr(frame, "__arrow_c_stream__"):
        raise InputError(f"it is a {type(frame).__name__}; give a path, or a pandas, polars or Arrow table")
    if hasattr(frame, "reset_index") and any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    db.register("frame", frame)
    return _open_typed(db, "frame")


def _open_typed(db: Database, scan: str) -> Table:
    names, cells, rounded = [], [], {}
    for index, (name, kind, *_) in enumerate(db.execute(f"DESCRIBE FROM {scan}").fetchall()):
        cell = identifier(name)
        if kind == "FLOAT":
            rounded[index] = f"isfinite({cell}) AND abs({cell}) >= {2**24}"
        if kind in ("FLOAT", "DOUBLE"):
            cell = f"nullif({cell}, 'NaN')"
        names.append(name.strip())
        cells.append(f"array_to_string({cell}, '|')" if kind.endswith("[]") else f"{cell}::VARCHAR")
    return Table(db, names, cells, scan, rounded=rounded)
