"""A private, offline DuckDB, and the quoting that keeps users' text out of its queries."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

Database = duckdb.DuckDBPyConnection


@contextmanager
def scratch_database() -> Iterator[tuple[Database, Path]]:
    """An in-memory database with an owner-only folder for its files; both go afterwards."""
    with TemporaryDirectory(prefix="fedchain-") as folder:
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        with duckdb.connect(config={**offline, "temp_directory": folder}) as db:
            db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            yield db, Path(folder)


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def matches(cell: str, pattern: str) -> str:
    """SQL that is true of a cell which, but for its case and padding, is the pattern."""
    padded = rf"(?i)\s*({pattern})\s*"
    return f"regexp_full_match({cell}, {literal(padded)})"


def cause(error: Exception) -> str:
    """A library's complaint as one clause, without the paths of scratch files."""
    line = (getattr(error, "strerror", None) or str(error)).partition("\n")[0]
    return re.sub(r"""^[A-Za-z ]+ Error: | ["'][^"']*fedchain-[^"']*["']""", "", line).rstrip(". ")
