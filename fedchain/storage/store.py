"""The object store that parties share: a folder or an S3 bucket."""

import errno
import logging
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import LocalStore, S3Store

from fedchain.errors import InputError, Unavailable
from fedchain.files import StrPath

_CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
    "AWS_SKIP_SIGNATURE",
)
"""Without one of these, the S3 client would spend seconds looking for a cloud's metadata service."""


class Store:
    def __init__(self, url: StrPath, *, create: bool = False) -> None:
        url = os.fspath(url)
        self._warn_once = lru_cache(256)(logging.getLogger("fedchain").warning)
        self.folder: Path | None = None
        self._objects: LocalStore | S3Store
        if url.startswith("s3://"):
            self.url, self._objects = url, _bucket(url)
        elif "://" in url and not url.startswith("file://"):
            raise InputError(f"A store is a folder or s3://BUCKET/PREFIX, not a {url.partition(':')[0]} URL.")
        else:
            self.folder = Path(url.removeprefix("file://")).expanduser().resolve()
            if not self.folder.is_dir() and (self.folder.exists() or not create):
                raise InputError(f"There is no store at {url}. Name a store's folder, such as OUT/store.")
            self.url = str(self.folder)
            with self._using("create"):
                self._objects = LocalStore(self.folder, mkdir=create)

    def get(self, key: str, limit: int) -> bytes | None:
        """An object of over `limit` bytes counts as absent, and is not downloaded."""
        with self._using("read"):
            try:
                if self.folder and not _plain_file(self.url, key):
                    return None
                found = self._objects.get(key)
            except (FileNotFoundError, NotADirectoryError):
                self._require_mounted()
                return None
            except PermissionError as error:
                # One member's umask must cost its own group's turns, not everybody's run.
                self._warn_once(
                    f"Cannot read {error.filename}, so it counts as absent. Its owner must let others read it."
                )
                return None
            return bytes(found.bytes()) if found.meta["size"] <= limit else None

    def put(self, key: str, data: bytes) -> None:
        """Readers see all of the object or none of it."""
        with self._using("write"):
            self._require_mounted()
            self._objects.put(key, data)

    def folders(self) -> list[str]:
        with self._using("list"):
            if self.folder:  # obstore's listing fails whole on one odd name or link
                return sorted(entry.name for entry in os.scandir(self.folder) if entry.is_dir(follow_symlinks=False))
            return sorted(self._objects.list_with_delimiter()["common_prefixes"])

    def _require_mounted(self) -> None:
        """A shared folder that has gone away is an outage, not an empty store to start afresh."""
        if self.folder:
            self.folder.stat()

    @contextmanager
    def _using(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (PermissionDeniedError, UnauthenticatedError) as error:
            raise InputError(
                f"The store {self.url} does not let you {verb}. Check your credentials against its policy."
            ) from error
        except (BaseError, OSError) as error:
            cause = str(error).partition("\n")[0][:300]
            raise Unavailable(
                f"Cannot {verb} the store {self.url} ({cause}).",
                "Check that it is there, is up and has space, and try again.",
            ) from error


def _plain_file(folder: str, key: str) -> bool:
    """A link could lead out of the folder, and reading a pipe would never end."""
    *parents, name = key.split("/")
    for parent in parents:
        folder = f"{folder}/{parent}"
        if not stat.S_ISDIR(os.lstat(folder).st_mode):
            return False
    path = f"{folder}/{name}"
    if not stat.S_ISREG(os.lstat(path).st_mode):
        return False
    if not os.access(path, os.R_OK):
        raise PermissionError(errno.EACCES, "Permission denied", path)
    return True


def _bucket(url: str) -> S3Store:
    if "@" in urlsplit(url).netloc:
        raise InputError("Keep credentials out of a store's URL: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    if not any(name in os.environ for name in _CREDENTIALS):
        raise InputError(
            f"No credentials for {url}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and AWS_ENDPOINT_URL "
            "if the server is not Amazon's."
        )
    try:
        return S3Store.from_url(url, retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=20)})
    except (BaseError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"Cannot use the store {url} ({cause}). Write it as s3://BUCKET/PREFIX.") from error
