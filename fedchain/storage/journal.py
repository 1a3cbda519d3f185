"""A party's private, crash-safe notes on one run, which one process holds at a time."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from fedchain.errors import InputError
from fedchain.files import unwritable
from fedchain.waiting import Client, retried

_UPSERT = "INSERT INTO notes VALUES (?, ?) ON CONFLICT DO UPDATE SET value = excluded.value"


class Journal(Client):
    """Named byte strings in SQLite. A `save` happens whole or not at all."""

    def __init__(self, path: Path, *, durable: bool, outage: float = 0) -> None:
        """Unless `durable`, saves outlive a killed process, but the file may not outlive a power cut."""
        self._path = path
        self._durable, self.outage = durable, outage
        self._threads = threading.RLock()
        self._forks: AbstractContextManager[object] | None = None
        self._holder = FileLock(path.with_suffix(".lock"), timeout=0, thread_local=False)
        self._connection: sqlite3.Connection | None = None

    def __enter__(self) -> Self:
        try:
            self._holder.acquire()
        except Timeout as error:
            raise InputError(
                f"Another process is already this run's {self._path.stem} in this home. Let it finish, or stop it."
            ) from error
        return self

    def __exit__(self, *_: object) -> None:
        with self._threads:
            if self._connection:
                self._connection.close()
        self._holder.release()

    def share(self, lock: AbstractContextManager[object] | None) -> None:
        """Let forks of this process use the journal too, taking turns by this lock. Fork before the first use."""
        assert self._connection is None, "an SQLite connection does not survive a fork"
        self._forks = lock

    def get(self, name: str) -> bytes | None:
        with self._using() as sql:
            row = sql.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
        return None if row is None else bytes(row[0])

    @retried
    def save(self, changes: Mapping[str, bytes | memoryview]) -> None:
        """Make all the changes in one write."""
        with self._using() as sql, sql:
            sql.execute("BEGIN")
            sql.executemany(_UPSERT, changes.items())

    def erase(self, *patterns: str) -> None:
        """Drop the notes whose names match, give back their space, and leave no trace of them in the file."""
        with self._using() as sql:
            sql.executemany("DELETE FROM notes WHERE name GLOB ?", ((pattern,) for pattern in patterns))
            sql.execute("VACUUM")
            sql.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._threads, self._forks or nullcontext():
                self._connection = self._connection or self._connect()
                yield self._connection
        except (sqlite3.Error, OSError) as error:
            raise unwritable(self._path, error) from error

    def _connect(self) -> sqlite3.Connection:
        if not self._path.exists():  # Closing any descriptor of the file would drop SQLite's locks on it.
            self._path.touch(mode=0o600)
        sql = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        sql.executescript(
            f"""
            PRAGMA page_size = 32768;
            PRAGMA cache_size = 2048; -- pages, so 64 MB: a note is read again before it is overwritten
            PRAGMA locking_mode = {"NORMAL" if self._forks else "EXCLUSIVE"};
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = {"FULL" if self._durable else "OFF"};
            PRAGMA secure_delete = FAST;
            CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value BLOB NOT NULL);
            """
        )
        return sql
