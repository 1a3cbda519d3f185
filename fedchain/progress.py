"""How long work tells its caller where it stands."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

notices = logging.getLogger("fedchain.notice")
"""What a user should read once, such as which rows were left out. Commands always show it."""
REPORT_SECONDS = 0.25
"""Between two reports from within a turn."""


@dataclass(frozen=True)
class Status:
    stage: str
    done: int = 0
    total: int | None = None
    waiting_for: tuple[str, ...] = ()
    turn: float = 0.0
    """While terminals train, the share of the next update's local training that is done."""


Progress = Callable[[Status], None]


def silent(status: Status) -> None:
    """Report nothing."""


def size_text(count: float) -> str:
    """A number of bytes, for people."""
    unit, scale = ("GB", 1e9) if count >= 1e9 else ("MB", 1e6) if count >= 1e6 else ("kB", 1e3)
    return f"{count / scale:,.1f} {unit}"
