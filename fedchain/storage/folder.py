"""A store's objects as files in a folder that other parties can write to.

obstore can do this too, but it follows links, and each of its calls costs several times the read or write itself.
"""

import logging
import os
import secrets
import stat
from functools import lru_cache
from pathlib import Path

_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class Folder:
    """Raises `OSError`. A folder that has gone away is such an outage, not an empty store to start afresh."""

    def __init__(self, path: Path) -> None:
        self._root = str(path)
        self._warn_once = lru_cache(256)(logging.getLogger("fedchain").warning)

    def get(self, key: str, limit: int) -> bytes | None:
        try:
            return self._read(_parts(key), limit)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            os.stat(self._root)
            return None
        except PermissionError as error:
            # One member's umask must cost its own group's turns, not everybody's run.
            self._warn_once(f"Cannot read {error.filename}, so it counts as absent. Its owner must let others read it.")
            return None

    def put(self, key: str, data: bytes) -> None:
        parts = _parts(key)
        path = "/".join((self._root, *parts))
        draft = f"{path}#{secrets.token_hex(8)}"
        try:
            file = open(draft, "xb")  # noqa: SIM115 - closed below
        except FileNotFoundError:
            self._make_parents(parts)
            file = open(draft, "xb")  # noqa: SIM115
        try:
            with file:
                file.write(data)
            os.replace(draft, path)
        except BaseException:
            Path(draft).unlink(missing_ok=True)
            raise

    def folders(self) -> list[str]:
        with os.scandir(self._root) as entries:
            return [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]

    def _read(self, parts: list[str], limit: int) -> bytes | None:
        """Plain files only: a link could lead out of the folder, and reading a pipe would never end."""
        path = self._root
        for parent in parts[:-1]:
            path = f"{path}/{parent}"
            if not stat.S_ISDIR(os.lstat(path).st_mode):
                return None
        path = f"{path}/{parts[-1]}"
        if not stat.S_ISREG(os.lstat(path).st_mode):
            return None
        with open(os.open(path, _READING), "rb") as file:
            found = os.fstat(file.fileno())  # Its writer may have replaced it since.
            return file.read(found.st_size) if stat.S_ISREG(found.st_mode) and found.st_size <= limit else None

    def _make_parents(self, parts: list[str]) -> None:
        path = Path(self._root)
        for parent in parts[:-1]:
            path /= parent
            path.mkdir(exist_ok=True)


def _parts(key: str) -> list[str]:
    if ".." in (parts := key.split("/")):
        raise ValueError(f"the key {key!r} leads out of the store")
    return parts
