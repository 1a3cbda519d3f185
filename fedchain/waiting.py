"""Waiting for other parties and services, always with a limit."""

import logging
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from fedchain.errors import Unavailable

T = TypeVar("T")
log = logging.getLogger("fedchain")


def ticks(timeout: float, *, longest: float = 1.0, sleep: Callable[[float], object] = time.sleep) -> Iterator[float]:
    """Yield the seconds waited: at once, then ever less often, and a last time at `timeout`.

    A pause is a tenth of the wait so far, so polling adds at most about that share to any wait.
    """
    began = time.monotonic()
    while True:
        waited = time.monotonic() - began
        yield waited
        if waited >= timeout:
            return
        sleep(min(max(waited / 10, 0.002), longest))


def patiently(action: Callable[[], T], outage: float) -> T:
    """Repeat an action that is safe to repeat until it gets through, or an outage has lasted too long."""
    began, pause = time.monotonic(), 0.1
    while True:
        try:
            return action()
        except Unavailable as error:
            if time.monotonic() - began >= outage:
                raise
            log.warning("%s Trying again in %.1f s.", error.cause, pause)
        time.sleep(pause)
        pause = min(2 * pause, 5.0)
