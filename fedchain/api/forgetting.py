"""Removing all that a home keeps of a run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from fedchain.api.checking import resolve
from fedchain.context import Context, Options
from fedchain.files import StrPath


@dataclass(frozen=True)
class Forgotten:
    run: str
    home: Path
    store: str | None
    """Where the home last saw the run's store, which is left as it is."""


def forget(run: StrPath, **options: Unpack[Options]) -> Forgotten:
    """Remove a run's manifest, weights, private state and simulated keys from the home. Nothing undoes that.

    Args:
        run: A run, or a model folder. Revoke it first if need be: a simulated run's keys go too.
    """
    home, ref = Context(**options).home, resolve(run)
    store = home.store_url(ref.id).read()
    home.forget(ref.id)
    return Forgotten(str(ref), home.path, store)
