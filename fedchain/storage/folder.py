"""A store's objects as files in a folder that other parties can write to.

obstore can do this too, but it follows links, and each of its calls costs several times the read or write itself.
"""

import logging
import os
import stat
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from fedchain.files import drafting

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

    def has(self, key: str) -> bool:
        return os.path.lexists("/".join((self._root, *_parts(key))))

    def put(self, key: str, data: bytes, once: bool) -> None:
        folder = self._root
        *parents, name = _parts(key)
        for parent in parents:
            if not os.path.isdir(folder := f"{folder}/{parent}"):
                with suppress(FileExistsError):
                    os.mkdir(folder)
        with drafting(f"{folder}/{name}", once=once) as draft, open(draft, "xb") as file:
            file.write(data)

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


def _parts(key: str) -> list[str]:
    if ".." in (parts := key.split("/")):
        raise ValueError(f"the key {key!r} leads out of the store")
    return parts
