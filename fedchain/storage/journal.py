"""A party's private, crash-safe notes on one run, which one process holds at a time."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from fedchain.errors import InputError
from fedchain.files import unwritable

_UPSERT = "INSERT INTO notes VALUES (?, ?) ON CONFLICT DO UPDATE SET value = excluded.value"


class Journal:
    """Named byte strings in SQLite. A `save` happens whole or not at all."""

    def __init__(self, path: Path, *, durable: bool) -> None:
        """Unless `durable`, saves outlive a killed process, but the file may not outlive a power cut."""
        self._path = path
        self._durable = durable
        self._threads = threading.RLock()
        self._holder = FileLock(path.with_suffix(".lock"), timeout=0, thread_local=False)

    def __enter__(self) -> Self:
        try:
            self._holder.acquire()
        except Timeout as error:
            raise InputError(
                f"Another process is already this run's {self._path.stem} in this home. Let it finish, or stop it."
            ) from error
        try:
            with self._using():
                self._path.touch(mode=0o600)
                self._sql = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
                self._sql.executescript(
                    f"""
                    PRAGMA page_size = 32768;
                    PRAGMA locking_mode = EXCLUSIVE;
                    PRAGMA journal_mode = WAL;
                    PRAGMA synchronous = {"FULL" if self._durable else "OFF"};
                    PRAGMA secure_delete = FAST;
                    CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value BLOB NOT NULL);
                    """
                )
        except BaseException:
            self._holder.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._threads:
            self._sql.close()
        self._holder.release()

    def get(self, name: str) -> bytes | None:
        with self._using():
            row = self._sql.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
        return None if row is None else bytes(row[0])

    def save(self, changes: Mapping[str, bytes | memoryview | None], *, erase: bool = False) -> None:
        """Make all the changes in one write. None drops a note. `erase` also clears old values from the log."""
        with self._using():
            with self._sql:
                self._sql.execute("BEGIN")
                for name, value in changes.items():
                    if value is None:
                        self._sql.execute("DELETE FROM notes WHERE name = ?", (name,))
                    else:
                        self._sql.execute(_UPSERT, (name, value))
            if erase and self._durable:
                with suppress(sqlite3.OperationalError):  # The save stands, so its caller must not see a failure.
                    self._sql.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def compact(self) -> None:
        """Give back the space of dropped notes, and leave no trace of them in the file."""
        with self._using():
            self._sql.execute("VACUUM")

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._threads:
                yield
        except (sqlite3.Error, OSError) as error:
            raise unwritable(self._path, error) from error
