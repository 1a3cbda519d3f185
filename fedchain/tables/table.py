"""An opened table: named columns of text, whatever they came from."""

from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedchain.errors import InputError
from fedchain.tables.cells import clean_id
from fedchain.tables.sql import Database


@dataclass(frozen=True)
class Coded:
    """A column as its distinct values, and each row's index into them.

    Rules written in Python then run once per distinct value, not once per row.
    """

    values: list[str]
    codes: NDArray[np.int32]

    def renamed(self, names: list[str], distinct: list[str] | None = None) -> "Coded":
        """The column with `values` replaced by `names`, coded by `distinct` (default: sorted names).

        Rows whose name is not in `distinct` get -1; by default those are the empty ones.
        """
        if distinct is None:
            distinct = sorted(set(names) - {""})
        index = {name: code for code, name in enumerate(distinct)}
        codes = np.array([*(index.get(name, -1) for name in names), -1], np.int32)
        return Coded(distinct, codes[self.codes])

    def without_unused(self) -> "Coded":
        """The column without the values that no row has. No code may be -1."""
        used = np.bincount(self.codes, minlength=len(self.values)) > 0
        codes = np.cumsum(used, dtype=np.int32) - 1
        return Coded(list(compress(self.values, used.tolist())), codes[self.codes])

    def where(self, flags: list[bool]) -> NDArray[np.bool_]:
        """One flag per row, from one per distinct value; false for -1."""
        return np.array([*flags, False])[self.codes]

    def equals(self, text: str) -> NDArray[np.bool_]:
        return self.where([value == text for value in self.values])


@dataclass(frozen=True)
class Table:
    db: Database
    names: list[str]
    """The header; all empty if there is none."""
    cells: list[str]
    """Per column, SQL for a cell's text."""
    scan: str
    """SQL for the rows."""
    encoding: str | None = None
    title_lines: int = 0
    first_line: int | None = None
    """For delimited text, the line of the file on which `scan` starts."""
    rounded: dict[int, str] = field(default_factory=dict)
    """Per float32 column, SQL that is true of a number too large to be exact."""

    def label(self, column: int) -> str:
        return self.names[column] or str(column + 1)

    def load(self, columns: dict[str, int]) -> None:
        """Read these columns, under these names, into the table `cells`. No cell is NULL."""
        selected = ", ".join(f"coalesce({self.cells[i]}, '') AS {name}" for name, i in columns.items())
        [(count,)] = self.db.execute(f"CREATE TABLE cells AS SELECT {selected} FROM {self.scan}").fetchall()
        if self.first_line is not None:
            self._refuse_ragged_lines(self.first_line)
        if not count:
            raise InputError("it has no rows of data; export it again")

    def _refuse_ragged_lines(self, first_line: int) -> None:
        rejected = self.db.execute(
            r"""SELECT line, csv_line, error_type FROM reject_errors
            WHERE regexp_matches(csv_line, '[^\s\x1a,;|]') ORDER BY line LIMIT 1"""
        ).fetchone()
        if rejected:
            line, text, fault = rejected
            problem = {
                "MISSING COLUMNS": f"has fewer than the table's {len(self.names)} cells",
                "TOO MANY COLUMNS": f"has more than the table's {len(self.names)} cells",
                "UNQUOTED VALUE": "has a quote that does not end its cell",
            }.get(fault, f"cannot be read ({fault.lower()})")
            raise InputError(
                f"line {first_line + line - 1} {problem}: {text.strip()[:60]!r}; "
                "mend the line, export the file again if it was cut short, or give `Columns(delimiter=)`"
            )

    def refuse_rounded(self, column: int) -> None:
        """Stop if a column of ids or times has been through float32."""
        inexact = self.rounded.get(column)
        if inexact and self.db.execute(f"SELECT 1 FROM {self.scan} WHERE {inexact} LIMIT 1").fetchone():
            raise InputError(
                f"column {self.label(column)!r} is float32, which has rounded its numbers; "
                "export it as integers or text"
            )

    def fetch(self, expression: str, rows: str = "cells") -> NDArray[Any]:
        """The values of an SQL expression over the loaded rows, in their order."""
        return np.asarray(self.db.execute(f"SELECT {expression} AS v FROM {rows}").fetchnumpy()["v"])

    def coded(self, cell: str, rows: str = "cells") -> Coded:
        """A column of the loaded rows, in their order."""
        self.db.execute(f"CREATE OR REPLACE TABLE known AS SELECT DISTINCT {cell} AS value FROM {rows}")
        found = self.db.execute(
            f"SELECT r.rowid AS row, known.rowid::INT AS code FROM {rows} r JOIN known ON r.{cell} = value"
        ).fetchnumpy()
        codes = np.empty(len(found["row"]), np.int32)
        codes[found["row"]] = found["code"]
        return Coded(self.fetch("value", "known").tolist(), codes)

    def ids(self, cell: str, column: int) -> Coded:
        """A loaded column as sorted ids, with -1 for the rows that have none."""
        self.refuse_rounded(column)
        raw = self.coded(cell)
        return raw.renamed([clean_id(value) for value in raw.values])
