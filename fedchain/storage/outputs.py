"""Where a result may be written: never over a user's own file, and never into a model's folder."""

from collections.abc import Callable
from pathlib import Path

from fedchain.errors import InputError
from fedchain.protocol.manifest import MANIFEST_FILE, WEIGHTS_FILE


def require_replaceable(output: Path, what: str, is_ours: Callable[[Path], bool]) -> None:
    """Refuse an output that exists, unless it is empty or `is_ours` knows it for an earlier `what`."""
    refuse_inside_model(output)
    if output.exists() and not (output.is_file() and (output.stat().st_size == 0 or is_ours(output))):
        raise InputError(f"{output} exists, and is not an earlier {what} of fedchain's. Give another name.")


def refuse_inside_model(output: Path) -> None:
    for folder in (output.absolute().parent.resolve() / output.name).parents:
        if (folder / WEIGHTS_FILE).exists() and (folder / MANIFEST_FILE).exists():
            raise InputError(f"{output} is in a model's folder, which would then fail verification. Give another name.")
