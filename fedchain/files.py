"""Writing a local file or folder so that a crash leaves the old contents or the new, never a part."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from fedchain.errors import Unavailable

StrPath = str | os.PathLike[str]


@contextmanager
def drafting(path: StrPath, *, once: bool = False) -> Iterator[str]:
    """Yield a free name beside `path`. The file or folder that the block makes there then takes the place of `path`.

    With `once`, a file that exists stays as it is, and raises `FileExistsError`.
    """
    draft = os.path.join(os.path.dirname(path), f".draft-{secrets.token_hex(8)}")
    try:
        yield draft
        if not once:
            os.replace(draft, path)
            return
        os.link(draft, path)
        os.unlink(draft)
    except BaseException:
        with suppress(OSError):
            (shutil.rmtree if os.path.isdir(draft) else os.unlink)(draft)
        raise


def write_durably(path: StrPath, data: bytes, mode: int = 0o666) -> None:
    """Create a file, and wait until the disk has it."""
    with open(path, "xb", opener=partial(os.open, mode=mode)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def write_private(path: Path, data: bytes, *, once: bool = False) -> None:
    """Write a file that only its owner can read. With `once`, a file that exists stays as it is."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError), drafting(path, once=once) as draft:
            write_durably(draft, data, 0o600)
    except OSError as error:
        raise unwritable(path, error.strerror) from error


def unwritable(place: object, cause: object) -> Unavailable:
    return Unavailable(f"Cannot write {place} ({cause}).", "Free some space or mend its permissions, and try again.")
