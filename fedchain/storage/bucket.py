"""A store's objects in an S3 bucket."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from urllib.parse import urlsplit

from obstore.exceptions import AlreadyExistsError, BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from fedchain.errors import InputError

_CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
    "AWS_SKIP_SIGNATURE",
)
"""Without one of these, the S3 client would spend seconds looking for a cloud's metadata service."""


class Bucket:
    """Raises `OSError` for an outage, and `InputError` for a refusal."""

    def __init__(self, url: str) -> None:
        if "@" in urlsplit(url).netloc:
            raise InputError("Keep credentials out of a store's URL: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
        if not any(name in os.environ for name in _CREDENTIALS):
            raise InputError(
                f"No credentials for {url}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and AWS_ENDPOINT_URL "
                "if the server is not Amazon's."
            )
        self._url = url
        try:
            self._objects = S3Store.from_url(
                url, retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=20)}
            )
        except (BaseError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"Cannot use the store {url} ({cause}). Write it as s3://BUCKET/PREFIX.") from error

    def get(self, key: str, limit: int) -> bytes | None:
        with self._asking("read"):
            try:
                found = self._objects.get(key)
            except FileNotFoundError:
                return None
            return bytes(found.bytes()) if found.meta["size"] <= limit else None

    def has(self, key: str) -> bool:
        with suppress(BaseError, OSError):
            return bool(self._objects.get_range(key, start=0, length=1))
        return False

    def put(self, key: str, data: bytes, once: bool) -> None:
        with self._asking("write"):
            self._objects.put(key, data, mode="create" if once else "overwrite")

    def folders(self) -> list[str]:
        with self._asking("list"):
            return list(self._objects.list_with_delimiter()["common_prefixes"])

    @contextmanager
    def _asking(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (PermissionDeniedError, UnauthenticatedError) as error:
            raise InputError(
                f"The store {self._url} does not let you {verb}. Check your credentials against its policy."
            ) from error
        except AlreadyExistsError as error:
            raise FileExistsError from error
        except BaseError as error:
            raise OSError(str(error)) from error
