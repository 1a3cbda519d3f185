"""Any file or data frame, opened as a table."""

import codecs
import csv
import gzip
import io
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Protocol, TextIO

import chardet
import duckdb
from python_calamine import CalamineError

from fedchain.errors import InputError
from fedchain.tables.columns import Columns, listed
from fedchain.tables.delimited import open_delimited
from fedchain.tables.sql import Database, cause, literal, scratch_database
from fedchain.tables.table import EmptyTable, Table
from fedchain.tables.typed import WRAPPED, open_json, open_typed, unwrapped
from fedchain.tables.workbooks import SheetChoice, sheet_as_csv

_GZIP, _ZIP, _PARQUET, _OLD_WORKBOOK = b"\x1f\x8b", b"PK\x03\x04", b"PAR1\x15", b"\xd0\xcf\x11\xe0"
_MARKUP = re.compile(r"\s*<(!doctype|\?xml|html|head|body|meta|style|table|div)\b", re.IGNORECASE)


class Frame(Protocol):
    """A pandas, polars or Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Source = str | os.PathLike[str] | Frame


@dataclass(frozen=True)
class Wanted:
    """The kind of table that a reader expects."""

    header: str
    """The pattern of the cells that give its header away."""
    sheet: SheetChoice
    flatten: bool = False
    """Whether objects become columns, and lists of items become rows."""


def path_of(source: Source) -> Path | None:
    return Path(source) if isinstance(source, str | os.PathLike) else None


@contextmanager
def open_table(source: Source, wanted: Wanted, flags: Columns) -> Iterator[Table]:
    """Open a source. Whatever is wrong with it, now or while it is read, is an InputError naming it."""
    path = path_of(source)
    name = path or "the table"
    with scratch_database() as (db, scratch):
        try:
            yield _open_file(db, scratch, path, wanted, flags) if path else _open_frame(db, source, wanted)
        except InputError as error:
            raise type(error)(f"{name}: {error}") from None
        except UnicodeError as error:
            raise InputError(f"{name}: {cause(error)}; name the right encoding with `Columns(encoding=)`") from error
        except CalamineError as error:
            raise InputError(f"{name}: it is damaged or no workbook; export it again") from error
        except (duckdb.Error, csv.Error, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise InputError(f"{name}: it is damaged ({cause(error)}); export it again") from error


def _open_file(db: Database, scratch: Path, path: Path, wanted: Wanted, flags: Columns) -> Table:
    # DuckDB is only ever given our own copy, so it cannot take a user's path for a glob or a URL.
    try:
        data = _unpacked(path.read_bytes())
    except gzip.BadGzipFile:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"{cause(error)}; give the path of a local table file") from error
    if not data:
        raise EmptyTable("it is empty; export it again")
    copy, nested = scratch / "copy", wanted.header if wanted.flatten else None
    if data.startswith(_PARQUET):
        copy.write_bytes(data)
        return open_typed(db, f"read_parquet({literal(copy)})", nested)
    if data.startswith((_ZIP, _OLD_WORKBOOK)):
        text, sheet = sheet_as_csv(data, wanted.header, wanted.sheet)
        return replace(open_delimited(db, scratch, text, wanted.header, replace(flags, delimiter=",")), sheet=sheet)

    text, encoding = _decode(data, flags.encoding)
    excerpt = () if encoding in ("ascii", "utf-8") else _excerpt(text)
    text.seek(0)
    start = text.read(256).lstrip("\ufeff")
    text.seek(0)
    if _MARKUP.match(start):
        raise InputError("it is an HTML or XML page, whatever its name; open it in a spreadsheet and save it as xlsx")
    if re.match(r'[\s\[]*\{\s*"', start):
        with copy.open("w", encoding="utf-8") as file:
            shutil.copyfileobj(unwrapped(text) if WRAPPED.match(start) else text, file)
        table = open_json(db, copy, nested)
    else:
        table = open_delimited(db, scratch, text, wanted.header, flags)
    return replace(table, encoding=encoding, excerpt=excerpt)


def _unpacked(data: bytes) -> bytes:
    """The one file in a gzip or zip archive. A workbook is a zip archive too, and stays as it is."""
    if data.startswith(_GZIP):
        data = gzip.decompress(data)
    if not data.startswith(_ZIP):
        return data
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
            return data
        names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/|(^|/)\.\w", name)]
        if len(names) != 1:
            raise InputError(f"it is a zip archive of {len(names)} files ({listed(names, 5)}); unpack it, and give one")
        try:
            return archive.read(names[0])
        except RuntimeError as error:  # It has a password, or a compression that Python lacks.
            raise InputError(f"{cause(error)}; unpack it, and give the file in it") from error


def _decode(data: bytes, encoding: str | None) -> tuple[TextIO, str]:
    """The bytes as a stream of text with plain line ends, and the name of their encoding."""
    era = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO  # not those of DOS or mainframes
    encoding = encoding or chardet.detect(data, encoding_era=era, max_bytes=len(data))["encoding"]
    if encoding is None:
        raise InputError("it is not text; save it as CSV, xlsx or Parquet, or name its `Columns(encoding=)`")
    try:
        name = codecs.lookup(encoding).name.removesuffix("-sig")
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig" if name == "utf-8" else name), name
    except LookupError:
        raise InputError(f"`Columns(encoding=)` {encoding!r} is unknown; try utf-8, cp1252 or gb18030") from None


def _excerpt(text: TextIO) -> tuple[str, ...]:
    """The first few words beyond ASCII, by which a person can tell whether the encoding is the right one."""
    lines = islice((line for line in text if not line.isascii()), 20)
    words = (word[:30] for line in lines for word in re.split(r'[,;|\t\n" ]', line) if not word.isascii())
    return tuple(dict.fromkeys(words))[:5]


def _open_frame(db: Database, frame: Any, wanted: Wanted) -> Table:
    if not hasattr(frame, "__arrow_c_stream__"):
        raise InputError(f"it is a {type(frame).__name__}; give a path, or a pandas, polars or Arrow table")
    if hasattr(frame, "reset_index") and any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    db.register("frame", frame.read_all() if hasattr(type(frame), "read_all") else frame)  # It is scanned twice.
    return open_typed(db, "frame", wanted.header if wanted.flatten else None)
