"""Writing a local file so that a crash leaves the old contents or the new, never a part."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from fedchain.errors import Unavailable

StrPath = str | os.PathLike[str]


def write_private(path: Path, data: bytes, *, once: bool = False) -> None:
    """Write a file that only its owner can read. With `once`, an existing file stays as it is."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            with suppress(FileExistsError):
                (os.link if once else os.replace)(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error.strerror) from error


def unwritable(place: object, cause: object) -> Unavailable:
    return Unavailable(f"Cannot write {place} ({cause}).", "Free some space or mend its permissions, and try again.")
