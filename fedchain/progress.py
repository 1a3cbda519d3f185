"""How long work tells its caller where it stands."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

notices = logging.getLogger("fedchain.notice")
"""What a user should read once, such as which rows were left out. Commands always show it."""


@dataclass(frozen=True)
class Status:
    stage: str
    done: int = 0
    total: int | None = None
    waiting_for: tuple[str, ...] = ()


Progress = Callable[[Status], None]


def silent(status: Status) -> None:
    """Report nothing."""
