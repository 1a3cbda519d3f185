"""The object store that parties share: a folder or an S3 bucket."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedchain.errors import InputError, Unavailable
from fedchain.files import StrPath
from fedchain.storage.bucket import Bucket
from fedchain.storage.folder import Folder
from fedchain.waiting import Client, retried


class Store(Client):
    def __init__(self, url: StrPath, *, create: bool = False) -> None:
        url = os.fspath(url)
        self._objects: Folder | Bucket
        if url.startswith("s3://"):
            self.url, self._objects = url, Bucket(url)
        elif "://" in url and not url.startswith("file://"):
            raise InputError(f"A store is a folder or s3://BUCKET/PREFIX, not a {url.partition(':')[0]} URL.")
        else:
            folder = Path(url.removeprefix("file://")).expanduser().resolve()
            if not folder.is_dir() and (folder.exists() or not create):
                raise InputError(f"There is no store at {url}. Name a store's folder, such as OUT/store.")
            self.url, self._objects = str(folder), Folder(folder)
            if create:
                with self._using("create"):
                    folder.mkdir(parents=True, exist_ok=True)

    @retried
    def get(self, key: str, limit: int) -> bytes | None:
        """An object of over `limit` bytes counts as absent, and is not downloaded."""
        with self._using("read"):
            return self._objects.get(key, limit)

    @retried
    def put(self, key: str, data: bytes) -> None:
        """Readers see all of the object or none of it."""
        with self._using("write"):
            self._objects.put(key, data)

    @retried
    def folders(self) -> list[str]:
        with self._using("list"):
            return sorted(self._objects.folders())

    @contextmanager
    def _using(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = str(error).partition("\n")[0][:300]
            raise Unavailable(
                f"Cannot {verb} the store {self.url} ({cause}).",
                "Check that it is there, is up and has space, and try again.",
            ) from error
